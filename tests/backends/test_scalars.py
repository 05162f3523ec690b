"""The code for each scalar function gives what its row in the IR's table says, on every type."""

from itertools import product

import numpy as np
import pytest

from fuseline.backends.scalars import SCALARS as CODE
from fuseline.ir import dtypes
from fuseline.ir.dtypes import BOOL, F16, F32, NATIVE
from fuseline.ir.scalars import CONVERSIONS, SCALARS, result_dtype
from tests.backends.elementwise import on_each_target, run_elementwise

APPROXIMATE = {
    "exp",
    "log",
    "tanh",
    "erf",
    "pow",
    "expm1",
    "log1p",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
}


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    steps = [
        2**bits + offset
        for bits in (0, 3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
        for offset in (-1, 0, 1)
    ]
    if dtype.kind != "f":
        least, greatest = dtypes.limits(dtype)
        return np.array([n for n in (*steps, *(-n for n in steps)) if least <= n <= greatest], dtype)
    limits = np.finfo(dtype)
    # The last two round the wrong way if they reach float16 through float32.
    sizes = [*steps, 0.3, 0.5, 1.5, 2.5, limits.max, limits.tiny, limits.smallest_subnormal, np.inf, np.nan]
    with np.errstate(over="ignore"):
        positive = np.array([*sizes, 1 + 2**-11 + 2**-40, 65520 - 2**-20], np.float64).astype(dtype)
    return np.concatenate([positive, -positive])


def signatures(name):
    """The types of the operands and of the result."""
    if name in CONVERSIONS:
        pairs = product(NATIVE, NATIVE)
        yield from (([a], b) for a, b in pairs if name == "cast" or (a.itemsize == b.itemsize and b != BOOL))
        return
    for dtype in NATIVE:
        operands = [BOOL, dtype, dtype] if name == "select" else [dtype] * SCALARS[name].arity
        try:
            yield operands, result_dtype(name, operands)
        except TypeError:
            continue


def test_every_function_has_code():
    assert CODE.keys() == SCALARS.keys()


@on_each_target
@pytest.mark.parametrize("name", SCALARS)
def test_code_matches_numpy(name, target):
    for (types, dtype), lanes in product(signatures(name), (1, target.isa.lanes())):
        operands = [grid.ravel() for grid in np.meshgrid(*map(edge_values, types))]
        extra = [dtype] * (name in CONVERSIONS)
        ours = run_elementwise(
            lambda *xs, extra=extra: CODE[name](*xs, *extra), operands, dtype, target, lanes
        )
        with np.errstate(all="ignore"):
            expected = SCALARS[name].numpy(*operands, *extra)
        right = ours == expected
        if dtype.kind == "f":
            if name in APPROXIMATE:
                limits = np.finfo(dtype)
                right = np.isclose(ours, expected, 8 * limits.eps, 2 * limits.smallest_subnormal)
            if name not in ("min", "max"):  # Either zero will do for those.
                right &= np.signbit(ours) == np.signbit(expected)
            right |= np.isnan(ours) & np.isnan(expected)
        assert expected.dtype == dtype
        assert right.all(), f"{lanes} lanes of {[x[~right] for x in operands]} give {ours[~right]!r}"


@on_each_target
def test_every_float16_converts_and_every_tie_rounds_to_even(target):
    def cast(x, dtype):
        return run_elementwise(
            lambda value: CODE["cast"](value, dtype), [x], dtype, target, target.isa.lanes()
        )

    halves = np.arange(1 << 16, dtype=np.uint16).view(F16)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(cast(halves, F32), wide := halves.astype(F32))
        ties = (wide[:-1] + wide[1:]) / 2
        for x in wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf):
            np.testing.assert_array_equal(cast(x, F16), x.astype(F16))
