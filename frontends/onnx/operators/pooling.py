"""Pooling over windows and over whole images."""

from collections.abc import Sequence
from typing import Unpack

from fuseline.errors import ModelError
from fuseline.frontends.onnx.operators.arithmetic import power
from fuseline.frontends.onnx.operators.reductions import holds
from fuseline.frontends.onnx.operators.sliding import Placement, Sliding, channels_first
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir import dtypes
from fuseline.ir.builder import require
from fuseline.ir.formulas import full, scatter, select, tabulate
from fuseline.ir.indexing import axes, flatten
from fuseline.ir.symbolic import Dim, ceildiv, maximum, minimum, product
from fuseline.ir.tensor import Tensor


@onnx_op("MaxPool")
def max_pool(
    x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, outputs: int = 1, **placement: Unpack[Placement]
) -> Sequence[Tensor]:
    sliding = Sliding.over(x.shape[2:], ceil_mode=ceil_mode, **placement)
    candidates = sliding.windows(x, fill=dtypes.limits(x.dtype)[0])
    peak = candidates.max(sliding.window_axes)
    if outputs == 1:
        return [channels_first(peak)]
    offsets = sliding.windows(tabulate(x.shape, lambda *index: flatten(index, x.shape)), fill=x.size)
    found = holds(candidates, peak.unsqueeze(*sliding.window_axes))
    offset = select(found, offsets, x.size).min(sliding.window_axes)
    return channels_first(peak), channels_first(
        _column_major(offset, x.shape[2:]) if storage_order else offset
    )


def _column_major(offset: Tensor, space: Sequence[Dim]) -> Tensor:
    """The offset of the same element, were the spatial axes stored in reverse order."""
    within = full((), 0, offset.dtype)
    for extent in reversed(space):
        within, offset = within * extent + offset % extent, offset / extent
    return offset * product(space) + within


@onnx_op("AveragePool")
def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **placement: Unpack[Placement]
) -> Tensor:
    sliding = Sliding.over(x.shape[2:], ceil_mode=ceil_mode, **placement)

    def cells(axis: int, place: Dim) -> Dim:
        """How many of a window's cells count, along one axis."""
        before, after, dilation = sliding.before[axis], sliding.after[axis], sliding.dilations[axis]
        start, end = place * sliding.strides[axis] - before, sliding.space[axis]
        skipped = 0 if count_include_pad else maximum(ceildiv(-start, dilation), 0)
        reached = ceildiv((end + after if count_include_pad else end) - start, dilation)
        return maximum(minimum(reached, sliding.window[axis]) - skipped, 1)

    sums = sliding.windows(x).sum(sliding.window_axes)
    counts = sums.shape[1:-1]
    divisor = product(map(cells, range(len(counts)), axes(counts)))
    if isinstance(divisor, int):
        return channels_first(sums / divisor)
    return channels_first(sums / tabulate(counts, lambda *_: divisor).cast(x.dtype)[..., None])


def _norm(x: Tensor, p: int, over: Sequence[int], keepdims: bool = False) -> Tensor:
    if p < 1:
        raise ModelError(f"p must be positive, not {p}")
    return power(power(abs(x), p).sum(over, keepdims), 1 / p)


@onnx_op("LpPool", since=2)
def lp_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **placement: Unpack[Placement]) -> Tensor:
    sliding = Sliding.over(x.shape[2:], ceil_mode=ceil_mode, **placement)
    return channels_first(_norm(sliding.windows(x), p, sliding.window_axes))


@onnx_op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.rank), keepdims=True)


@onnx_op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.rank), keepdims=True)


@onnx_op("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, p, range(2, x.rank), keepdims=True)


@onnx_op("MaxUnpool", since=9)
def max_unpool(
    x: Tensor, offsets: Tensor, output_shape: Tensor | None = None, **placement: Unpack[Placement]
) -> Tensor:
    sliding = Sliding.over(x.shape[2:], **placement)
    shape = (*x.shape[:2], *sliding.covered) if output_shape is None else tuple(output_shape.tolist())
    require(0, f"cannot unpool to {list(shape)}", *shape)
    return scatter(full([product(shape)], 0, x.dtype), x, offsets).reshape(*shape)
