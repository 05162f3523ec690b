from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fuseline.ir.kernels import EmptyOp, InsertOp, StoreOp
from fuseline.ir.operation import shape_of
from fuseline.ir.ops import ConcatOp, ScatterOp
from fuseline.ir.symbolic import Dim


def _concat(op: ConcatOp) -> Iterator[Operation]:
    """The kernel that computes a part writes it straight to its place."""
    axis, corner = int(op.axis.data), list[Dim]([0] * len(op.shape))
    step: Operation = EmptyOp.make([], op.result_types)
    yield step
    for part in op.parts:
        yield (step := InsertOp.make([part, step.results[0]], op.result_types, corner=corner))
        corner[axis] += shape_of(part)[axis]


def _scatter(op: ScatterOp) -> Iterator[Operation]:
    """The copy goes away later, if nothing else needs the target."""
    yield (copy := StoreOp.make([op.target], op.result_types))
    yield InsertOp.make(
        [op.updates, copy.result, *op.indices], op.result_types, combine=op.combine and op.combine.data
    )


@dataclass(frozen=True)
class LowerToInserts(ModulePass):
    """Turns concatenations and scatters into writes in place."""

    name = "lower-to-inserts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for old in [inner for inner in op.walk() if isinstance(inner, ConcatOp | ScatterOp)]:
            steps = list(_concat(old) if isinstance(old, ConcatOp) else _scatter(old))
            for step in steps:
                step.location = old.location
            Rewriter.replace_op(old, steps)
