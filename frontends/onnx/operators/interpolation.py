"""What the operators that read between pixels share."""

from fuseline.ir.dtypes import F32, F64, I64
from fuseline.ir.formulas import select
from fuseline.ir.symbolic import Dim
from fuseline.ir.tensor import Tensor

RADII = {"linear": 1, "cubic": 2}
"""How far the filter of each mode reaches."""


def filter_weight(mode: str, offset: Tensor, a: float = -0.75) -> Tensor:
    """Of a pixel so far from the point that is read: a triangle, or Keys' cubic with the coefficient `a`."""
    distance = abs(offset)
    if mode == "linear":
        return (1 - distance).maximum(0)
    # Both pieces are in factors, so that they are exactly zero at the other pixels.
    near = (distance - 1) * ((distance * (a + 2) - 1) * distance - 1)
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return select(distance >= 2, 0, select(distance < 1, near, far))


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    """A pixel without weight counts for nothing, even if it is NaN or infinite."""
    weights = weights.cast(values.dtype)
    return select(weights.equals(0), 0, values * weights)


def clamped(pixel: Tensor, extent: Dim) -> Tensor:
    """A whole number, as the nearest index into an axis."""
    return pixel.cast(I64).minimum(extent - 1).maximum(0)


def in_floats(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else x.cast(F32 if x.dtype.itemsize < 4 else F64)
