from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from fuseline.ir import ops
from fuseline.ir.control import LoopOp, bound_in, yielded
from fuseline.ir.operation import Primitive, shape_of
from fuseline.ir.symbolic import names, nonnegative


def _prune(loop: LoopOp) -> None:
    """A value need not be carried if it never changes, nor be kept at all if nothing reads it."""
    block, width, given = loop.block, loop.width, list(yielded(loop.block))
    tested = int(loop.condition.data) if loop.condition else None

    def is_idle(position: int) -> bool:
        result = loop.results[position]
        if position == tested or names(*shape_of(result)) & (loop.bound - names(loop.counter.data)):
            return False
        if position >= width:
            return not result.uses
        return given[position] is block.args[position] or not (result.uses or block.args[position].uses)

    idle = set(filter(is_idle, range(len(given))))
    if not idle:
        return
    kept = [position for position in range(len(given)) if position not in idle]
    assert block.last_op is not None
    block.last_op.operands = [given[position] for position in kept]
    for position in sorted(idle, reverse=True):
        if position < width:
            block.args[position].replace_all_uses_with(loop.inputs[position])
            block.erase_arg(block.args[position])
    lean = LoopOp.create(
        operands=[x for position, x in enumerate(loop.inputs) if position >= width or position in kept],
        result_types=[loop.result_types[position] for position in kept],
        properties=loop.properties.copy(),
        regions=[loop.detach_region(loop.body)],
    )
    lean.location = loop.location
    lean.set(
        carried=sum(position < width for position in kept),
        condition=None if tested is None else kept.index(tested),
    )
    results: dict[int, SSAValue] = dict(enumerate(loop.inputs[:width]))
    results.update(zip(kept, lean.results, strict=True))
    Rewriter.replace_op(loop, lean, [results.get(position) for position in range(len(given))])


def _needs_no_check(op: Primitive) -> bool:
    pairs = zip(op.index.data, shape_of(op.source), strict=True) if isinstance(op, ops.ViewOp) else ()
    return not op.symbols and all(nonnegative(i) and nonnegative(extent - 1 - i) for i, extent in pairs)


def _hoist(loop: LoopOp) -> None:
    """What is the same in every iteration runs before the first, unless it might fail or follows a check."""
    block, varying, checked = loop.block, loop.bound | bound_in(loop.block), False

    def is_invariant(op: Operation) -> bool:
        return (
            isinstance(op, Primitive)
            and op.has_trait(Pure)
            and not isinstance(op, ops.GatherOp | ops.ScatterOp)
            and all(x.owner is not block and x.owner.parent is not block for x in op.operands)
            and not op.symbols & varying
            and (not checked or _needs_no_check(op))
        )

    for op in list(block.ops):
        checked |= isinstance(op, ops.CheckOp)
        if is_invariant(op):
            Rewriter.insert_op(block.detach_op(op), InsertPoint.before(loop))


@dataclass(frozen=True)
class SimplifyLoops(ModulePass):
    """Leaves in each loop only what changes from one iteration to the next."""

    name = "simplify-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for change in _prune, _hoist:
            for loop in [inner for inner in op.walk(region_first=True) if isinstance(inner, LoopOp)]:
                change(loop)
