import re
import subprocess
import sys
from types import MappingProxyType

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, int4, uint4

from fuseline.errors import InputError
from fuseline.runtime.executable import Executable
from tests.runtime.programs import arithmetic, identity

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


class Foreign:
    """A tensor of another library, which speaks only DLPack."""

    def __dlpack__(self, **options):
        return GRID.__dlpack__(**options)

    def __dlpack_device__(self):
        return GRID.__dlpack_device__()


FORMS = {
    "list": GRID.tolist(),
    "column-major": np.asfortranarray(GRID),
    "strided": GRID.repeat(2, axis=1)[:, ::2],
    "reversed": GRID[::-1].copy()[::-1],
    "byte-swapped": GRID.astype(GRID.dtype.newbyteorder()),
    "unaligned": np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1).reshape(3, 4),
    "float64": np.asfortranarray(GRID, np.float64),
    "float16": GRID.astype(np.float16),
    "bfloat16": GRID.astype(bfloat16),
    "subclass": GRID.view(np.recarray),
    "buffer": memoryview(GRID),
    "dlpack": Foreign(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_is_read_right(form):
    model = Executable(identity("float32", 2), 1)
    np.testing.assert_array_equal(model(FORMS[form]), GRID, strict=True)
    np.testing.assert_array_equal(model.run(None, MappingProxyType({"x": FORMS[form]})), [GRID])


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (2.5, "float32", 2.5),
        (np.float32(2.5), "float32", 2.5),
        (True, "bool", True),
        ([], "int32", []),
        ([1e300], "float32", [np.inf]),
        ([-128, 127], "int8", [-128, 127]),
        (np.array([2**63 - 1], np.uint64), "int64", [2**63 - 1]),
        (np.array([1, 300], ">i4"), "int16", [1, 300]),
        ([-8, 7], int4, [-8, 7]),
        (np.array([7], uint4), int4, [7]),
        ([0.5, -3.0], bfloat16, [0.5, -3.0]),
        (np.array([1.5], float8_e5m2), float8_e4m3fn, [1.5]),
        (np.array([1.5], float8_e4m3fn), float8_e4m3fn, [1.5]),
        ([1j], "complex64", [1j]),
    ],
)
def test_values_are_converted_within_their_kind(value, dtype, expected):
    result = Executable(identity(dtype, np.ndim(value)), 1)(value)
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        (np.array([1], np.int32), "float32", "Input 'x' must be float32[?], but got int32[1]: only floats"),
        ([1.0], "int64", "but got float64[1]: only integers"),
        ([True], "uint8", "but got bool[1]"),
        ([1], "bool", "but got int64[1]"),
        ([1j], "float32", "but got complex128[1]"),
        (["1"], "float32", "but got str"),
        (None, "float32", "but got a NoneType"),
        ([[1.0], [1.0, 2.0]], "float32", "but got a list that NumPy cannot read"),
        ([0, 128], "int8", "the value 128 does not fit"),
        ([-1], "uint64", "the value -1 does not fit"),
        (np.array([2**63], np.uint64), "int64", f"the value {2**63} does not fit"),
        ([8], int4, "the value 8 does not fit"),
        (np.array([-1], int4), uint4, "the value -1 does not fit"),
    ],
)
def test_other_values_are_refused(value, dtype, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Executable(identity(dtype), 1)(value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model(GRID), "Missing input 'b' (float32[batch, 4])."),
        (lambda model: model(GRID, GRID, GRID), "Got 3 inputs, but the model takes 2"),
        (lambda model: model(GRID, a=GRID), "Got input 'a' both by position and by name."),
        (lambda model: model(GRID, self=GRID), "Unknown input 'self'. The model takes 'a' (float32"),
        (lambda model: model(GRID, GRID, status=GRID), "Unknown input 'status'."),
        (lambda model: model(GRID, GRID[0]), "must be float32[batch, 4], but got float32[4]: the rank is 1"),
        (lambda model: model(GRID, GRID.reshape(4, 3)), "axis 1 has size 3 instead of 4"),
        (
            lambda model: model(GRID, GRID[:2]),
            "Dim 'batch' must have one size, but is 3 in input 'a' (axis 0) and 2 in input 'b' (axis 0).",
        ),
        (lambda model: model.run(None, [GRID, GRID]), "Expected a dict from input names to arrays"),
        (lambda model: model.run(None, {"a": GRID, 1: GRID}), "Unknown input 1."),
        (lambda model: model.run("sum", {"a": GRID, "b": GRID}), "Expected a list of output names"),
        (lambda model: model.run([[]], {"a": GRID, "b": GRID}), "Unknown output []."),
        (
            lambda model: model.run(["sum", "y"], {"a": GRID, "b": GRID}),
            "Unknown output 'y'. The model gives 'sum', 'product'.",
        ),
    ],
)
def test_a_wrong_call_says_what_was_expected_and_what_came(call, message):
    with pytest.raises(InputError, match=re.escape(message)):
        call(Executable(arithmetic(), 1))


def test_the_runtime_needs_no_heavy_import():
    # Stands in for the package's own __init__, whose imports are not the runtime's.
    script = """
import importlib.util, sys
sys.modules["fuseline"] = importlib.util.module_from_spec(importlib.util.find_spec("fuseline"))
import fuseline.runtime.executable
print(*{"ml_dtypes", "onnx", "xdsl", "numba"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
