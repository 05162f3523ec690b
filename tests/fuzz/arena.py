"""Checks a memory plan at given sizes, from the IR alone."""

from dataclasses import dataclass
from itertools import combinations

from fuseline.ir import stages
from fuseline.ir.buffers import all_sizes
from fuseline.ir.kernels import ARENA, ELSEWHERE, THREADS, EmptyOp, KernelOp
from fuseline.ir.operation import bytes_of
from fuseline.ir.symbolic import minimum, substitute


@dataclass(frozen=True)
class _Extent:
    start: int
    stop: int
    born: int
    dies: int
    may_inherit: bool = False
    """Whether it may be written over a buffer that is read for the last time meanwhile."""


def _check_disjoint(extents, room):
    extents = sorted((extent for extent in extents if extent.start != extent.stop), key=lambda x: x.born)
    for extent in extents:
        assert 0 <= extent.start < extent.stop <= room, f"{extent} lies outside {room} bytes"
    for old, new in combinations(extents, 2):
        apart = old.dies < new.born or old.stop <= new.start or new.stop <= old.start
        in_place = old.born < old.dies == new.born and (old.start, old.stop) == (new.start, new.stop)
        assert apart or (in_place and new.may_inherit), f"{old} overlaps {new}"


def check_plan(function, sizes, threads):
    sizes = all_sizes(function, {**sizes, str(THREADS): threads})

    def number(dim):
        return int(substitute(dim, sizes))

    def extent(offset, size, *lifetime):
        return _Extent(number(offset), number(offset + size), *lifetime)

    def tiles(kernel):
        ends = {x: step for step, stage in enumerate(kernel.stages) for x in stages.stored_operands(stage)}
        height = minimum(kernel.tile_height, rows := kernel.rows.data)
        for step, stage in enumerate(kernel.stages):
            if stage.offset is not None:
                size = bytes_of(stage.result) // rows * height
                yield extent(stage.offset.data, size, step, ends.get(stage.result, step))

    steps, extents = list(function.body.block.ops), []
    last_use = {operand: step for step, op in enumerate(steps) for operand in op.operands}
    for step, op in enumerate(steps):
        if isinstance(op, KernelOp | EmptyOp):
            for result, offset in zip(op.results, op.offsets.data, strict=True):
                if offset != ELSEWHERE:
                    extents.append(extent(offset, bytes_of(result), step, last_use.get(result, step), True))
        if isinstance(op, KernelOp) and op.scratch and number(op.tile_count):
            offset, each = op.scratch.data
            extents.append(extent(offset, each * minimum(op.tile_count, THREADS), step, step))
            _check_disjoint(tiles(op), number(each))
    _check_disjoint(extents, number(function.attributes[ARENA].data))
