"""The register tile that all matrix products and dense convolutions share.

It knows nothing of tensors: its rows come through a table of pointers, and its sums go to a small buffer.
So each size of tile is compiled once per model, and every sum is taken in the same order however the work
was divided.
"""

from dataclasses import dataclass

from llvmlite import ir as llvm

from fuseline.backends.cpu.target import InstructionSet
from fuseline.ir.dtypes import I32, I64, DType
from fuseline.runtime.codegen import POINTER, Function, Value

MOST_ROWS = 8
"""Each row keeps a pointer in a register. It is also the table's number of entries for each tap."""
CACHE_LINE = 64


def tile_rows(vectors: int, isa: InstructionSet) -> int:
    """The sums, one row of the panel and one broadcast element must fit the registers."""
    return min((isa.registers - vectors - 1) // vectors, MOST_ROWS)


@dataclass(frozen=True)
class Microkernel:
    """`void (T **table, taps, depth, T *panel, T *sums, resume, void *ahead, step)`

    Adds `table[tap][row][k] * panel[tap][k][column]` to `sums[row][column]`, which start at zero unless
    `resume` is 1. On its way it prefetches from `ahead` on, `step` bytes for each k.
    """

    dtype: DType
    lanes: int
    vectors: int
    rows: int

    def address(self, caller: Function) -> Value:
        name = f"tile.{self.dtype}.{self.rows}x{self.vectors * self.lanes}"
        if name not in caller.module.globals:
            self._define(caller.module, name)
        return caller.address(name)

    def _define(self, module: llvm.Module, name: str) -> None:
        code = Function(module, name, None, POINTER, I64, I64, POINTER, POINTER, I64, POINTER, I64)
        table, taps, depth, panel, results, resume, ahead, step = code.arguments
        dtype, lanes, width = self.dtype, self.lanes, self.vectors * self.lanes
        places = [results.at(offset, dtype) for offset in range(0, self.rows * width, lanes)]
        unroll = (
            max(CACHE_LINE * 2 // (width * dtype.itemsize), 1) if lanes * dtype.itemsize < CACHE_LINE else 1
        )

        def multiply(sums: list[Value], rows: list[Value], weights: Value, k: Value) -> list[Value]:
            first = weights.at(k * width, dtype)
            columns = [code.load(first.at(offset, dtype), dtype, lanes) for offset in range(0, width, lanes)]
            factors = (code.load(row.at(k, dtype), dtype) for row in rows)
            pairs = ((factor, column) for factor in factors for column in columns)
            return [column.fma(factor, total) for (factor, column), total in zip(pairs, sums, strict=True)]

        with code.loop(0, resume, carried=[code.constant(0, dtype).splat(lanes)] * len(places)) as start:
            start.carried = [code.load(place, dtype, lanes) for place in places]
        with code.loop(0, taps, carried=start.carried) as tap:
            entries = table.at(tap.index * MOST_ROWS, POINTER)
            rows = [code.load(entries.at(row, POINTER), POINTER) for row in range(self.rows)]
            weights, wanted = panel.at(tap.index * depth * width, dtype), ahead.at(tap.index * depth * step)
            whole = depth - depth % unroll
            with code.loop(0, whole, unroll, tap.carried) as main:
                if self.rows > 1:
                    _prefetch(wanted.at(main.index * step), step * unroll, unroll * width * dtype.itemsize)
                for offset in range(unroll):
                    main.carried = multiply(main.carried, rows, weights, main.index + offset)
            tap.carried = main.carried
            if unroll > 1:
                with code.loop(whole, depth, carried=tap.carried) as rest:
                    rest.carried = multiply(rest.carried, rows, weights, rest.index)
                tap.carried = rest.carried
        for place, total in zip(places, tap.carried, strict=True):
            code.store(place, total)
        code.finish()


def _prefetch(start: Value, size: Value, consumed: int) -> None:
    """Asks for up to half as many lines as the loop reads, into the second-level cache."""
    code, count = start.code, max(consumed // (2 * CACHE_LINE), 1)
    flags = [code.constant(flag, I32) for flag in (0, 2, 1)]
    for line in range(count):
        code.call("llvm.prefetch.p0", None, start.at(size * line / count if line else 0), *flags)
