from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fuseline.ir.kernels import EmptyOp, InsertOp
from fuseline.ir.operation import shape_of
from fuseline.ir.ops import ConcatOp
from fuseline.ir.symbolic import Dim


@dataclass(frozen=True)
class LowerConcat(ModulePass):
    """Turns each concatenation into inserts, so that the kernel that computes a part writes it in place."""

    name = "lower-concat"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for concat in [inner for inner in op.walk() if isinstance(inner, ConcatOp)]:
            axis, types = int(concat.axis.data), concat.result_types
            steps: list[Operation] = [EmptyOp.make([], types)]
            corner: list[Dim] = [0] * len(concat.shape)
            for part in concat.parts:
                steps.append(InsertOp.make([part, steps[-1].results[0]], types, corner=corner))
                corner[axis] += shape_of(part)[axis]
            for step in steps:
                step.location = concat.location
            Rewriter.replace_op(concat, steps)
