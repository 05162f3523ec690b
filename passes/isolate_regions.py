from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.transforms.dead_code_elimination import dce

from fuseline.ir import ops
from fuseline.ir.control import RegionOp
from fuseline.ir.stages import is_transparent


def _outer_operands(block: Block) -> list[SSAValue]:
    operands = (operand for op in block.ops for operand in op.operands)
    return [x for x in dict.fromkeys(operands) if x.owner is not block and x.owner.parent is not block]


def _redirect(value: SSAValue, replacement: SSAValue, block: Block) -> None:
    value.replace_uses_with_if(replacement, lambda use: use.operation.parent is block)


def _copy_in_free_values(block: Block) -> None:
    """These cost nothing where they are read, and a packed product relies on seeing through them."""
    copies: dict[SSAValue, SSAValue] = {}
    first = block.first_op
    assert first is not None

    def copy(value: SSAValue) -> None:
        op = value.owner
        if value in copies or not isinstance(op, ops.ConstantOp | ops.IotaOp | ops.ViewOp | ops.PadOp):
            return
        if isinstance(op, ops.PadOp) and not is_transparent(op):
            return
        for operand in op.operands:
            copy(operand)
        block.insert_op_before(op.clone(copies), first)
        _redirect(value, copies[value], block)

    for value in _outer_operands(block):
        copy(value)


def _isolate(op: RegionOp) -> None:
    for block in op.blocks:
        _copy_in_free_values(block)
    captured = list(dict.fromkeys(value for block in op.blocks for value in _outer_operands(block)))
    for block in op.blocks:
        for value in captured:
            _redirect(value, block.insert_arg(value.type, len(block.args)), block)
    op.operands = [*op.operands, *captured]


@dataclass(frozen=True)
class IsolateRegions(ModulePass):
    """Makes what a branch or a loop uses its operands, so that each block can be fused and planned alone."""

    name = "isolate-regions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        owners = [inner for inner in op.walk(region_first=True) if isinstance(inner, RegionOp)]
        for owner in owners:
            _isolate(owner)
        if owners:
            dce(op)
