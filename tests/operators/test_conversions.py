"""The narrow types against ml_dtypes, and the packed formats against onnx's reference evaluator."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from fuseline.errors import UnsupportedError
from fuseline.frontends.onnx.operators.packed import FORMATS
from fuseline.ir import narrow
from fuseline.ir.dtypes import Array, DType
from tests.support import assert_same, run_evaluator, single

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def cast(x: Array, dtype: DType | type, **attributes: object) -> Array:
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run_evaluator(*single("Cast", x, to=to, opset=28, **attributes))[0]


def every_value(dtype: DType) -> Array:
    return np.arange(1 << narrow.bit_width(dtype)).astype(f"u{dtype.itemsize}").view(dtype)


def assert_identical(actual: Array, expected: Array) -> None:
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [*narrow.FLOATS, *narrow.INTEGERS, narrow.E8M0], ids=str)
def test_every_code_is_decoded(dtype: DType) -> None:
    assert_identical(cast(every_value(dtype), np.float32), every_value(dtype))


@pytest.mark.parametrize("dtype", narrow.FLOATS, ids=str)
def test_floats_round_to_even_on_and_around_every_tie(dtype: DType) -> None:
    values = np.unique(every_value(dtype).astype(np.float64))
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    around = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([values, values * 1.07, ties, *around, [-0.0, np.inf, -np.inf, 3e38]]).astype(
        np.float32
    )
    assert_identical(cast(x, dtype, saturate=0), x.astype(dtype))


def test_doubles_round_only_once() -> None:
    just_past_a_tie = np.array([1 + 2.0**-8 + 2.0**-40])
    assert cast(just_past_a_tie, narrow.BF16).astype(float) == 1 + 2.0**-7


@pytest.mark.parametrize("dtype", narrow.INTEGERS, ids=str)
def test_integers_wrap(dtype: DType) -> None:
    x = np.arange(-300, 300)
    assert_identical(cast(x, dtype), x.astype(dtype))


@pytest.mark.parametrize("name", FORMATS)
def test_packed_formats(name: str) -> None:
    elements, size, _ = FORMATS[name]
    payload = np.random.default_rng(size).integers(0, 256, 300 * size, np.uint8)
    model, feeds = single(
        "DequantizePacked", payload, opset=29, format=f"gguf:{name}", shape=[150, 2 * elements]
    )
    assert_same(run_evaluator(model, feeds), ReferenceEvaluator(model).run(None, feeds), rtol=0, atol=0)


def test_a_codebook_format_is_refused_by_name() -> None:
    with pytest.raises(UnsupportedError, match="gguf:iq1_s"):
        run_evaluator(
            *single("DequantizePacked", np.zeros(50, np.uint8), opset=29, format="gguf:iq1_s", shape=[256])
        )
