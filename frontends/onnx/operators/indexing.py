"""Operators that choose, read or write elements by their positions."""

from collections.abc import Sequence

from fuseline.errors import ModelError
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.builder import agree, require
from fuseline.ir.dtypes import BOOL, I64, U64
from fuseline.ir.formulas import full, gather, iota, scatter, select, take
from fuseline.ir.narrow import convert, widen
from fuseline.ir.symbolic import Dim, Expr, Shape
from fuseline.ir.tensor import Tensor, constant


@onnx_op("Where", since=9, widens=False)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return select(condition, x, y)


@onnx_op("Trilu", since=14, widens=False)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonal, chosen = iota(x.shape, axis=-1) - iota(x.shape, axis=-2), k.reshape() if k else 0
    return select(diagonal >= chosen if upper else diagonal <= chosen, x, 0)


@onnx_op("OneHot", since=9, widens=False)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    axis, classes = indices.axis(axis, indices.rank + 1), convert(depth, I64).item()
    require(classes, f"its depth of {classes} is negative")
    agree(values.size, 2, "it needs two values")
    hot = _from_start(convert(indices, I64), classes) if opset >= 11 else convert(indices, I64)
    shape = (*indices.shape[:axis], classes, *indices.shape[axis:])
    return select(hot.unsqueeze(axis).equals(iota(shape, axis)), values[1], values[0])


@onnx_op("Gather", widens=False)
def gather_(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return take(x, _from_start(indices, x.shape[x.axis(axis)]), axis)


@onnx_op("GatherElements", since=11, widens=False)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gather_along(x, _from_start(indices, x.shape[x.axis(axis)]), axis)


@onnx_op("GatherND", since=11, widens=False)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return gather(x, *_by_tuples(x, indices, batch_dims))


@onnx_op("Scatter", since=9, widens=False)
@onnx_op("ScatterElements", since=11, widens=False)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    positions = _from_start(indices, x.shape[x.axis(axis)])
    return _scattered(x, updates, _along_axis(x, positions, axis), reduction)


@onnx_op("ScatterND", since=11, widens=False)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(x, updates, _by_tuples(x, indices, 0), reduction)


@onnx_op("TensorScatter", since=24, widens=False)
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    if (axis := cache.axis(axis)) == 0 or mode not in ("linear", "circular"):
        raise ModelError(f"cannot write along axis {axis} in mode {mode!r}")
    shape = (*cache.shape[:axis], update.shape[axis], *cache.shape[axis + 1 :])
    positions = iota(shape, axis) + (_per_row(starts, shape, 0) if starts else 0)
    if mode == "circular":
        positions %= cache.shape[axis]
    return _scattered(cache, update, _along_axis(cache, positions, axis), "none")


@onnx_op("ReverseSequence", since=10, widens=False)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise ModelError(f"its axes must be 0 and 1, not {batch_axis} and {time_axis}")
    time, length = iota(x.shape, time_axis), _per_row(lengths, x.shape, batch_axis)
    return gather_along(x, select(time < length, length - 1 - time, time), time_axis)


def gather_along(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`numpy.take_along_axis`. A negative position is out of range."""
    return gather(x, *_along_axis(x, positions, axis))


def _from_start(indices: Tensor, extent: Dim) -> Tensor:
    """Indices that may count from the end, as int64 that count from the start."""
    known, indices = indices.known, indices.cast(I64)
    if known is not None and known.dtype == object:
        # One that is computed from sizes, as `length - 1` is, is assumed not to be negative.
        require(0, "an index is negative", *(index for index in known.flat if isinstance(index, Expr)))
        wrapped = [i + extent if isinstance(i, int) and i < 0 else i for i in known.flat]
        return constant(wrapped, I64).reshape(*known.shape)
    if known is not None and (known >= 0).all():
        return indices
    return select(indices < 0, indices + extent, indices)


def _along_axis(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """An index for each axis of `x`: the given one, and on the other axes each element's own position."""
    axis, message = x.axis(axis), f"indices of shape {list(indices.shape)} do not suit {list(x.shape)}"
    agree(indices.rank, x.rank, message)
    require(0, message, *(x.shape[a] - indices.shape[a] for a in range(x.rank) if a != axis))
    return [indices if a == axis else iota(indices.shape, a) for a in range(x.rank)]


def _by_tuples(x: Tensor, indices: Tensor, batch: int) -> list[Tensor]:
    """An index for each axis of `x`: shared batch axes, those that a tuple names, and whole slices."""
    message = f"indices of shape {list(indices.shape)} with {batch} batch axes do not suit {list(x.shape)}"
    require(batch, message, indices.rank - 1 - batch)
    *outer, named = indices.shape
    sliced = batch + int(named)
    require(x.rank - sliced, message)
    for axis in range(batch):
        agree(x.shape[axis], outer[axis], message)
    shape = (*outer, *x.shape[sliced:])

    def component(position: int) -> Tensor:
        index = _from_start(indices[..., position], x.shape[batch + position])
        return index.view(shape, lambda *i: i[: len(outer)])

    return [
        *(iota(shape, axis) for axis in range(batch)),
        *map(component, range(int(named))),
        *(iota(shape, axis) for axis in range(len(outer), len(shape))),
    ]


def _per_row(values: Tensor, shape: Shape, axis: int) -> Tensor:
    """One value for each position along an axis, repeated over the others."""
    return values.reshape(shape[axis]).view(shape, lambda *index: [index[axis]])


def _scattered(x: Tensor, updates: Tensor, places: Sequence[Tensor], reduction: str) -> Tensor:
    shape = places[0].shape
    message = f"the updates must have shape {list(shape)}, not {list(updates.shape)}"
    agree(updates.rank, len(shape), message)
    for own, wanted in zip(updates.shape, shape, strict=True):
        agree(own, wanted, message)
    if reduction == "none":
        return scatter(x, updates, *places)
    if reduction == "mean":
        return convert(_scattered_mean(widen(x), widen(updates), places), x.dtype)
    if reduction not in ("add", "mul", "min", "max"):
        raise ModelError(f"there is no reduction {reduction!r}")
    combine = {"add": "max", "mul": "min"}.get(reduction, reduction) if x.dtype == BOOL else reduction
    return convert(scatter(widen(x), widen(updates), *places, combine=combine), x.dtype)


def _scattered_mean(x: Tensor, updates: Tensor, places: Sequence[Tensor]) -> Tensor:
    """The original element counts once. Integers round down."""
    dtype = {"i": I64, "u": U64}.get(x.dtype.kind, x.dtype)
    sums = scatter(x.cast(dtype), updates.cast(dtype), *places, combine="add")
    counts = scatter(full(x.shape, 1, I64), full((), 1, I64), *places, combine="add").cast(dtype)
    return sums / counts - (sums % counts < 0).cast(dtype) if dtype == I64 else sums / counts
