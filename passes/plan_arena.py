"""Gives every intermediate buffer a place in one arena, so that a run allocates nothing.

Buffers are packed at typical sizes, which settles which lies above which. Each offset is then the highest end
among the buffers below that are alive at the same time, and so holds for all values of the symbols.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from fuseline.ir import stages
from fuseline.ir.attributes import DimAttr
from fuseline.ir.dialect import functions
from fuseline.ir.indexing import axes, estimate, flatten
from fuseline.ir.kernels import ARENA, ELSEWHERE, THREADS, EmptyOp, KernelOp, Stage
from fuseline.ir.operation import bytes_of, dtype_of, size_of
from fuseline.ir.symbolic import Dim, maximum, minimum, nonnegative, round_up, substitute

ALIGNMENT = 64
WIDEST_FRONT = 6


@dataclass(eq=False)
class _Buffer:
    size: Dim
    first: int
    last: int
    """The steps during which it is alive, both included."""
    is_output: bool = False
    offset: Dim = ELSEWHERE
    neighbours: list[_Buffer] = field(default_factory=list)


def _pack(buffers: Sequence[_Buffer]) -> Dim:
    """Sets the offsets, and gives the size of it all."""
    sizes = {buffer: max(estimate(substitute(buffer.size, {str(THREADS): 2})), 1) for buffer in buffers}
    alive: list[_Buffer] = []
    least = 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        alive = [other for other in alive if other.last >= buffer.first]
        for other in alive:
            other.neighbours.append(buffer)
            buffer.neighbours.append(other)
        alive.append(buffer)
        least = max(least, sum(sizes[other] for other in alive))

    def first_fit(order: Iterable[_Buffer]) -> dict[_Buffer, int]:
        places: dict[_Buffer, int] = {}
        for buffer in order:
            place = 0
            for start, size in sorted((places[b], sizes[b]) for b in buffer.neighbours if b in places):
                if start < place + sizes[buffer]:
                    place = max(place, start + size)
            places[buffer] = place
        return places

    def height(places: dict[_Buffer, int]) -> int:
        return max((place + sizes[buffer] for buffer, place in places.items()), default=0)

    # Largest first is usually best. Where it leaves holes, what stuck out at the top goes earlier.
    order = sorted(buffers, key=sizes.__getitem__, reverse=True)
    best = places = first_fit(order)
    for _ in range(16):
        if height(best) <= least:
            break
        order.sort(key=lambda buffer: places[buffer] + sizes[buffer] <= least)
        best = min(best, places := first_fit(order), key=height)

    ends: dict[_Buffer, list[Dim]] = {}
    for buffer in sorted(buffers, key=best.__getitem__):
        starts = _front(end for below in buffer.neighbours for end in ends.get(below, ()))
        buffer.offset, ends[buffer] = maximum(*starts), [start + buffer.size for start in starts]
    return maximum(0, *{end: None for front in ends.values() for end in front})


def _front(candidates: Iterable[Dim]) -> list[Dim]:
    """Those that may be the highest. They are kept apart, since maxima of sums of maxima grow fast."""
    front: list[Dim] = [0]
    for dim in dict.fromkeys(candidates):
        if not any(nonnegative(other - dim) for other in front):
            front = [*(other for other in front if not nonnegative(dim - other)), dim]
    return front if len(front) <= WIDEST_FRONT else [maximum(*front)]


def _can_overwrite(kernel: KernelOp, writer: Stage, argument: SSAValue) -> bool:
    """Whether no element of an operand is needed once the stage has written the same place."""
    if (size_of(argument), dtype_of(argument).itemsize) != (size_of(writer.result), writer.dtype.itemsize):
        return False
    index, position = axes(writer.domain), kernel.stages.index(writer)
    own = [read for read in stages.reads(writer.source, index) if read.value is argument]
    return (
        not isinstance(stages.anchor(writer), stages.SOLITARY)
        and all(read.offset == flatten(index, writer.domain) for read in own)
        and not any(argument in stages.stored_operands(later) for later in kernel.stages[position + 1 :])
        and all(
            stages.reads_own_rows(earlier, kernel.rows.data, [argument])
            for earlier in kernel.stages[:position]
        )
    )


def _plan_scratch(kernel: KernelOp) -> Dim:
    """Places one tile of each value that stays within the kernel, and gives the bytes for one worker."""
    rows, buffers = kernel.rows.data, dict[SSAValue, _Buffer]()
    tile = minimum(kernel.tile.data[0], rows) if kernel.tile else rows
    for step, stage in enumerate(kernel.stages):
        for operand in stages.stored_operands(stage):
            if operand in buffers:
                buffers[operand].last = step
        if stage.result not in kernel.yielded:
            buffers[stage.result] = _Buffer(
                round_up(bytes_of(stage.result) // rows * tile, ALIGNMENT), step, step
            )
    own = {
        stage: _Buffer(round_up(stage.scratch.data[0], ALIGNMENT), step, step)
        for step, stage in enumerate(kernel.stages)
        if stage.scratch
    }
    size = _pack([*buffers.values(), *own.values()])
    for stage, buffer in own.items():
        stage.set(scratch=[buffer.size, buffer.offset])
    for stage in kernel.stages:
        if stage.result in buffers:
            stage.set(offset=buffers[stage.result].offset)
    return size


def _plan(function: FuncOp) -> None:
    steps = list(function.body.block.ops)
    last_use = {operand: step for step, op in enumerate(steps) for operand in op.operands}
    returned = set(steps[-1].operands)
    homes: dict[SSAValue, _Buffer] = {}
    scratch: dict[Operation, tuple[_Buffer, Dim]] = {}

    def reused(kernel: KernelOp, stage: Stage, result: SSAValue, step: int) -> _Buffer | None:
        for operand, argument in zip(kernel.inputs, kernel.block.args, strict=True):
            if argument is stages.overwritten(stage):
                return homes[operand]
        if stages.overwritten(stage) or result in returned:
            return None
        for operand, argument in zip(kernel.inputs, kernel.block.args, strict=True):
            # A buffer that another result has taken lives past this step.
            if operand in homes and homes[operand].last == step and _can_overwrite(kernel, stage, argument):
                return homes[operand]
        return None

    for step, op in enumerate(steps):
        if not isinstance(op, KernelOp | EmptyOp):
            continue
        for position, result in enumerate(op.results):
            stage = op.yielded[position].owner if isinstance(op, KernelOp) else None
            home = isinstance(op, KernelOp) and isinstance(stage, Stage) and reused(op, stage, result, step)
            home = homes[result] = home or _Buffer(round_up(bytes_of(result), ALIGNMENT), step, step)
            home.last, home.is_output = last_use.get(result, step + 1), result in returned
        if isinstance(op, KernelOp) and (size := _plan_scratch(op)) != 0:
            scratch[op] = _Buffer(size * minimum(THREADS, op.tile_count), step, step), size

    buffers = [buffer for buffer in dict.fromkeys(homes.values()) if not buffer.is_output]
    function.attributes[ARENA] = DimAttr(_pack([*buffers, *(buffer for buffer, _ in scratch.values())]))
    for op in steps:
        if isinstance(op, KernelOp | EmptyOp):
            op.set(offsets=[homes[result].offset for result in op.results])
        if isinstance(op, KernelOp) and op in scratch:
            op.set(scratch=[scratch[op][0].offset, scratch[op][1]])


@dataclass(frozen=True)
class PlanArena(ModulePass):
    """Places all intermediate buffers in one arena by their lifetimes, in place where that is safe."""

    name = "plan-arena"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _plan(function)
