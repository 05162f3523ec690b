"""A contraction, seen as a batch of matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuseline.ir.ops import ContractOp
from fuseline.ir.rewriting import store
from fuseline.ir.symbolic import Dim, Shape, ceildiv, product
from fuseline.ir.tensor import Tensor


@dataclass(frozen=True)
class Factor:
    value: SSAValue
    labels: list[int]


@dataclass(frozen=True)
class MatrixProduct:
    """The labels of the contraction by role, without those whose extent is one. The columns are the last
    axes of the result, as far as just one operand has them; that operand is the right-hand side."""

    lhs: Factor
    rhs: Factor
    space: Shape
    groups: list[int]
    rows: list[int]
    columns: list[int]
    summed: list[int]

    @staticmethod
    def of(op: ContractOp) -> "MatrixProduct":
        lhs, rhs = map(Factor, op.operands, op.labels)
        labels = [label for label, extent in enumerate(op.space) if extent != 1]
        kept, summed = [i for i in labels if i < len(op.shape)], [i for i in labels if i >= len(op.shape)]
        if kept and kept[-1] not in rhs.labels:
            lhs, rhs = rhs, lhs
        columns: list[int] = []
        while kept and kept[-1] not in lhs.labels:
            columns.insert(0, kept.pop())
        groups, rows = [i for i in kept if i in rhs.labels], [i for i in kept if i not in rhs.labels]
        return MatrixProduct(lhs, rhs, op.space, groups, rows, columns, summed)

    def extent(self, labels: Sequence[int]) -> Dim:
        return product(self.space[label] for label in labels)


def in_panels(matrices: Tensor, width: Dim) -> Tensor:
    """`[group, tap, depth, column]` as `[group, panel, tap, depth, width]`, in memory."""
    groups, taps, depth, columns = matrices.shape
    count = ceildiv(columns, width)
    padded = matrices.pad((0, 0, 0, 0), (0, 0, 0, count * width - columns))
    return store(
        padded.view((groups, count, taps, depth, width), lambda g, p, t, d, w: (g, t, d, p * width + w))
    )
