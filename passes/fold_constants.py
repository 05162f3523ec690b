from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuseline.errors import InputError
from fuseline.ir import ops
from fuseline.ir.dtypes import Array
from fuseline.ir.evaluate import Frame
from fuseline.ir.kernels import EmptyOp, InsertOp, StoreOp
from fuseline.ir.operation import Primitive, size_of
from fuseline.ir.rewriting import Rule, elements_of, rewrite
from fuseline.ir.symbolic import Dim, high, product
from fuseline.ir.tensor import Tensor

FREE_ELEMENTS = 1 << 18
"""Work up to this size is always folded. Larger work must stay within `GROWTH` times what it reads."""
GROWTH = 16


def _origin(value: SSAValue) -> ops.ConstantOp | ops.IotaOp | None:
    """What a value is a view of, if all its elements can be had while compiling."""
    op = value.owner
    if not isinstance(op, ops.ConstantOp | ops.IotaOp | ops.ViewOp) or op.symbols:
        return None
    if isinstance(op, ops.ConstantOp) and elements_of(value) is None:
        return None
    return _origin(op.source) if isinstance(op, ops.ViewOp) else op


def _elements(op: object) -> Array:
    assert isinstance(op, Primitive)
    return Frame().apply(op, [_elements(operand.owner) for operand in op.operands])[0]


def _work(op: Primitive) -> Dim:
    if isinstance(op, ops.ContractOp):
        return product(op.space)
    if isinstance(op, ops.ConvOp | ops.TiledProduct):
        return size_of(op.operands[0]) * size_of(op.operands[1])
    return max(high(size_of(value)) for value in (*op.operands, op.result))


@Rule
def fold(op: Primitive) -> Tensor | None:
    """Iotas and broadcasts cost nothing at run time, so they are folded only into their users."""
    if isinstance(op, ops.ConstantOp | ops.IotaOp | EmptyOp | InsertOp):
        return None
    origins = [_origin(operand) for operand in op.operands]
    if None in origins or op.symbols:
        return None
    read = sum(origin.array.size for origin in origins if isinstance(origin, ops.ConstantOp))
    if _work(op) > max(FREE_ELEMENTS, GROWTH * read):
        return None
    # Each view of a shared weight would become a copy of it.
    if isinstance(op, ops.ViewOp) and (op.repeats or not read or not _is_cheap_to_copy(op)):
        return None
    if isinstance(op, StoreOp) and isinstance(op.source.owner, ops.ConstantOp):
        return Tensor(op.source)
    try:
        return Tensor(_elements(op))
    except InputError:  # Left to fail if it ever runs.
        return None


def _is_cheap_to_copy(view: ops.ViewOp) -> bool:
    return view.source.has_one_use() or size_of(view.result) <= FREE_ELEMENTS // GROWTH


@dataclass(frozen=True)
class FoldConstants(ModulePass):
    """Computes, while compiling, what depends on no input."""

    name = "fold-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, fold)
