"""The loops around the microkernel: a stage whose anchor is an `fl.gemm`."""

from collections.abc import Iterator
from dataclasses import dataclass

from fuseline.backends.cpu.microkernel import MOST_ROWS, Microkernel
from fuseline.backends.cpu.nests import Tile
from fuseline.backends.elements import Elements
from fuseline.backends.memory import ZERO_BYTES, Buffer, zeros
from fuseline.ir import stages
from fuseline.ir.indexing import Index, apply, axes, flatten, unflatten
from fuseline.ir.kernels import Stage
from fuseline.ir.operation import shape_of
from fuseline.ir.ops import GemmOp
from fuseline.ir.symbolic import Dim, at_least, ceildiv, high, maximum, minimum
from fuseline.runtime.codegen import POINTER, Value

BLOCK_BYTES = 192 << 10
"""Of a panel. One block and the next, which is prefetched meanwhile, stay in the second-level cache."""
BLOCK_ROWS = 240
"""So many rows pass over one block. It is a multiple of the rows of every register tile."""
MOST_TAPS = 64
UNROLLED_TAPS = 9


@dataclass(frozen=True)
class _Block:
    """A stretch of the summed axes: whole taps, or a part of one."""

    tap: Dim
    taps: Dim
    start: Dim
    depth: Dim


class Gemm:
    def __init__(self, stage: Stage, elements: Elements, tile: Tile) -> None:
        op = stages.anchor(stage)
        assert isinstance(op, GemmOp) and stage.unroll is not None
        self.stage, self.op, self.elements, self.tile = stage, op, elements, tile
        self.code, self.indices = elements.code, elements.indices
        self.height, self.vectors = map(int, stage.unroll.data)
        _, self.panels, taps, self.depth, width = shape_of(op.panels)
        self.taps, self.width = int(taps), int(width)
        self.lanes = self.width // self.vectors

        longest = min(BLOCK_BYTES // self.width, ZERO_BYTES) // op.dtype.itemsize
        self.block_depth = _evenly(self.depth, longest) if isinstance(self.depth, int) else longest
        whole_taps = longest // self.depth if isinstance(self.depth, int) else 1
        self.block_taps = _evenly(self.taps, min(max(whole_taps, 1), MOST_TAPS))
        self.is_blocked = self.block_taps < self.taps or self.block_depth < high(self.depth)

        held = min(BLOCK_ROWS, high(op.shape[1])) if self.is_blocked else self.height
        self.sums = Buffer(self.code.stack(held * self.width, op.dtype, 64), op.dtype, held * self.width)
        self.table = self.code.stack(self.block_taps * MOST_ROWS, POINTER)

    def emit(self) -> None:
        each, (left, right) = self.indices.each, self.tile.columns or (0, self.op.shape[-1])
        for group, first, last in self._row_blocks():
            count = ceildiv(last - first, self.height)
            for panel in each(left // self.width, ceildiv(right, self.width), self.panels):
                for block in self._blocks():
                    for step in each(0, count, BLOCK_ROWS):
                        top = first + step * self.height
                        bottom = minimum(top + self.height, last)
                        self._point_at_rows(group, top, bottom, block)
                        self._multiply(group, panel, block, bottom - top, step, count)
                        if not self.is_blocked:
                            self._finish(group, top, bottom, panel)
                if self.is_blocked:
                    self._finish(group, first, last, panel)

    def _row_blocks(self) -> Iterator[tuple[Dim, Dim, Dim]]:
        """The tile's rows, cut where the group changes and wherever else they are too many."""
        (groups, rows, _), (start, stop) = self.op.shape, self.tile.rows
        for group in [0] if groups == 1 else self.indices.each(start // rows, ceildiv(stop, rows), groups):
            first, last = maximum(start - group * rows, 0), minimum(stop - group * rows, rows)
            if min(high(self.tile.height), high(rows)) <= BLOCK_ROWS:
                yield group, self._plain(first, rows), self._plain(last, rows + 1)
                continue
            for block in self.indices.each(0, ceildiv(last - first, BLOCK_ROWS), rows):
                top = self._plain(first + block * BLOCK_ROWS, rows)
                yield group, top, self._plain(minimum(top + BLOCK_ROWS, last), rows + 1)

    def _plain(self, dim: Dim, extent: Dim) -> Dim:
        """The same value without its history, which would only slow the simplifier."""
        return dim if isinstance(dim, int) else self.indices.bind(self.indices[dim], extent)

    def _blocks(self) -> Iterator[_Block]:
        for outer in self.indices.each(0, ceildiv(self.taps, self.block_taps)):
            tap = outer * self.block_taps
            for inner in self.indices.each(0, maximum(ceildiv(self.depth, self.block_depth), 1)):
                start = inner * self.block_depth
                taps, depth = (
                    minimum(self.block_taps, self.taps - tap),
                    minimum(self.block_depth, self.depth - start),
                )
                yield _Block(tap, taps, start, depth)

    def _point_at_rows(self, group: Dim, top: Dim, bottom: Dim, block: _Block) -> None:
        """Fills the table. A tap that falls on padding points at zeros."""
        indices, unrolled = self.indices, isinstance(block.taps, int) and block.taps <= UNROLLED_TAPS
        for row in indices.each(top, bottom, self.op.shape[1]):
            for tap in range(block.taps) if unrolled else indices.each(0, block.taps, self.block_taps):
                read = stages.resolve(self.op.lhs, (group, row, block.tap + tap, block.start))
                pointer = indices.address(
                    self.elements.buffers[read.value].pointer, read.offset, self.op.dtype
                )
                if (inside := indices.holds(read.guards)) is not None:
                    pointer = inside.select(pointer, zeros(self.code))
                self.code.store(indices.address(self.table, tap * MOST_ROWS + row - top, POINTER), pointer)

    def _multiply(self, group: Dim, panel: Dim, block: _Block, rows: Dim, step: Dim, steps: Dim) -> None:
        indices, dtype = self.indices, self.op.dtype
        read = stages.resolve(self.op.panels, (group, panel, block.tap, block.start, 0))
        weights = indices.address(self.elements.buffers[read.value].pointer, read.offset, dtype)
        sums = indices.address(self.sums.pointer, step * self.height * self.width * self.is_blocked, dtype)
        # The passes over one block share the prefetching of the next.
        length, line = block.taps * block.depth, self.width * dtype.itemsize
        share = (line + indices[steps] - 1) / indices[steps].max(2)
        ahead = weights.at(indices[length] * (share * indices[step] + line))
        resume = at_least(block.tap + block.start, 1)
        sizes = (indices[block.taps], indices[block.depth])
        self.code.call(
            self._microkernel(rows), None, self.table, *sizes, weights, sums, indices[resume], ahead, share
        )

    def _microkernel(self, rows: Dim) -> Value:
        """The one for this many rows, among those that can occur."""
        (groups, total, _), height = self.op.shape, self.height
        if isinstance(rows, int):
            possible = [rows]
        elif isinstance(total, int) and (
            self.tile.rows[0] == 0 or (groups == 1 and self.tile.height % height == 0)
        ):
            possible = sorted({min(height, total), total % height} - {0})
        else:
            possible = list(range(1, min(height, high(total)) + 1))
        chosen, *others = (
            Microkernel(self.op.dtype, self.lanes, self.vectors, n).address(self.code) for n in possible
        )
        for count, other in zip(possible[1:], others, strict=True):
            chosen = self.indices[rows].equals(count).select(other, chosen)
        return chosen

    def _finish(self, group: Dim, top: Dim, bottom: Dim, panel: Dim) -> None:
        """Runs the rest of the stage on finished sums."""
        (_, rows, columns), left = self.op.shape, panel * self.width
        to_domain: Index = unflatten(flatten(axes(self.op.shape), self.op.shape), self.stage.domain)
        span = left, minimum(left + self.width, columns)
        with self.code.scope():
            for row in self.indices.each(top, bottom, rows):
                for runs in self.indices.sweep(columns, self.lanes, self.vectors, span):
                    for run in runs:
                        total = self.elements.memory.load(
                            self.sums, (row - top) * self.width + run.position - left, ()
                        )
                        self.elements.finish(
                            self.stage, apply(to_domain, (group, row, run.position)), run.guards, total
                        )


def _evenly(extent: int, most: int) -> int:
    """The size of the fewest equal parts that are none larger than `most`."""
    return int(ceildiv(extent, ceildiv(extent, most)))
