"""Sorting by a heap of the best positions so far. It needs no scratch, and for a few of many elements it
costs about one vector comparison for each vector of them."""

from llvmlite import ir as llvm

from fuseline.backends.cpu.nests import Tile
from fuseline.backends.elements import Elements
from fuseline.ir import ops, stages
from fuseline.ir.dtypes import I64, DType
from fuseline.ir.indexing import flatten, unflatten
from fuseline.ir.kernels import Stage
from fuseline.ir.operation import dtype_of, shape_of
from fuseline.ir.symbolic import product
from fuseline.runtime.codegen import POINTER, U8, Function, Value


def sort_rows(stage: Stage, elements: Elements, tile: Tile, lanes: int) -> None:
    op, indices, code = stages.anchor(stage), elements.indices, elements.code
    assert isinstance(op, ops.SortOp)
    (*outer, length), count, dtype = shape_of(op.source), op.shape[-1], dtype_of(op.source)
    dtype = U8 if dtype.kind == "b" else dtype
    if (name := f"sort.{dtype}") not in code.module.globals:
        _define_sort(code.module, name, dtype, lanes)
    for row in indices.each(*tile.rows, product(outer)):
        first = (*unflatten(row, outer), 0)
        keys = indices.address(elements.buffers[op.source].pointer, flatten(first, (*outer, length)), dtype)
        heap = indices.address(elements.buffers[stage.result].pointer, flatten(first, op.shape), I64)
        with code.when(indices[count] > 0):
            code.call(name, None, keys, indices[length], heap, indices[count])


def _less(left: Value, right: Value) -> Value:
    """NaN is greater than any number."""
    return (
        (left < right) | (right.differs(right) & left.equals(left))
        if left.dtype.kind == "f"
        else left < right
    )


def _define_sink(module: llvm.Module, name: str, dtype: DType) -> None:
    """`void (keys, heap, size, hole, position)` moves the hole down to where the position belongs."""
    code = Function(module, name, None, POINTER, POINTER, I64, I64, I64)
    keys, heap, size, start, position = code.arguments

    def precedes(left: Value, right: Value) -> Value:
        first, second = (code.load(keys.at(x, dtype), dtype) for x in (left, right))
        return _less(first, second) | (~_less(second, first) & (left < right))

    code.store(cursor := code.stack(1, I64), start)
    with code.repeat() as leave_if:
        hole = code.load(cursor, I64)
        leave_if(2 * hole + 1 >= size)
        places = 2 * hole + 1, (2 * hole + 2).min(size - 1)
        left, right = (code.load(heap.at(place, I64), I64) for place in places)
        rightward = precedes(left, right)
        leave_if(precedes(child := rightward.select(right, left), position))
        code.store(heap.at(hole, I64), child)
        code.store(cursor, rightward.select(places[1], places[0]))
    code.store(heap.at(code.load(cursor, I64), I64), position)
    code.finish()


def _define_sort(module: llvm.Module, name: str, dtype: DType, lanes: int) -> None:
    """`void (keys, length, heap, count)`. The root of the heap is the position that would come last."""
    _define_sink(module, sink := f"{name}.sink", dtype)
    code = Function(module, name, None, POINTER, I64, POINTER, I64)
    keys, length, heap, count = code.arguments

    def improves(position: Value, width: int) -> Value:
        worst = code.load(keys.at(code.load(heap, I64), dtype), dtype)
        return _less(code.load(keys.at(position, dtype), dtype, width), worst).any()

    def offer(start: Value, stop: Value) -> None:
        with code.loop(start, stop) as one, code.when(improves(one.index, 1)):
            code.call(sink, None, keys, heap, count, 0, one.index)

    with code.loop(0, count) as filling:
        place = count - 1 - filling.index
        code.call(sink, None, keys, heap, count, place, place)
    whole = length - (length - count) % lanes
    with code.loop(count, whole, lanes) as vector, code.when(improves(vector.index, lanes)):
        offer(vector.index, vector.index + lanes)
    offer(whole, length)
    with code.loop(1, count) as draining:
        size = count - draining.index
        last = code.load(heap.at(size, I64), I64)
        code.store(heap.at(size, I64), code.load(heap, I64))
        code.call(sink, None, keys, heap, size, 0, last)
    code.finish()
