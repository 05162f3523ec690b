"""Operators that depend on the order along an axis: the best elements, and running totals."""

from fuseline.frontends.onnx.operators.indexing import gather_along
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.formulas import argsort, scan
from fuseline.ir.scalars import identity
from fuseline.ir.symbolic import Dim
from fuseline.ir.tensor import Tensor


@onnx_op("TopK")
def top_k_1(x: Tensor, *, k: Dim, axis: int = -1, largest: int = 1) -> tuple[Tensor, Tensor]:
    # Complementing an integer reverses the order too, and cannot overflow.
    key = x if not largest else -x if x.dtype.kind == "f" else ~x
    positions = argsort(key, axis, k)
    return gather_along(x, positions, axis), positions


@onnx_op("TopK", since=10)
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return top_k_1(x, k=k.item(), axis=axis, largest=largest)


@onnx_op("CumSum", since=11)
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, "add", x.axis(axis.item()), exclusive, reverse)


@onnx_op("CumProd", since=26)
def cumulative_product(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, "mul", x.axis(axis.item()), exclusive, reverse)


def _running(x: Tensor, combine: str, axis: int, exclusive: int, reverse: int) -> Tensor:
    def oriented(x: Tensor) -> Tensor:
        return x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1) if reverse else x

    shift = [int(bool(exclusive) and a == axis) for a in range(x.rank)]
    shifted = oriented(x).pad(shift, [-amount for amount in shift], identity(combine, x.dtype))
    return oriented(scan(shifted, combine, axis))
