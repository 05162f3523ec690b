"""Reading images at points that are computed at run time."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

from fuseline.errors import ModelError
from fuseline.frontends.onnx.operators.convolution import split_axis, with_bias
from fuseline.frontends.onnx.operators.interpolation import RADII, clamped, filter_weight, in_floats, weighted
from fuseline.frontends.onnx.operators.sliding import Placement, Sliding, channels_first, channels_last
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.builder import agree, require
from fuseline.ir.dtypes import F64
from fuseline.ir.formulas import contract, floor, full, gather, iota, rint, select
from fuseline.ir.symbolic import Dim, product
from fuseline.ir.tensor import Tensor, constant

MOST_NEIGHBOURS = 1024
"""Each neighbour of a point is a gather of its own."""


class _Tap(NamedTuple):
    pixel: Tensor
    weight: Tensor


def _taps(position: Tensor, extent: Dim, mode: str, padding: str, align_corners: bool = False) -> list[_Tap]:
    """The pixels along one axis that make up the value at each position."""

    def folded(place: Tensor) -> Tensor:
        """Mirrored at the outermost centres, or at the image's edges, until it lies between them."""
        if padding != "reflection":
            return place.maximum(-3).minimum(extent + 2)  # No filter reaches this far, and it is finite.
        edge, length = (0.0, extent - 1) if align_corners else (-0.5, extent)
        span = constant(length, place.dtype).maximum(1)
        return abs(place - edge - rint((place - edge) / (span * 2)) * (span * 2)) + edge

    position = folded(position)
    if mode == "nearest":
        pixels, weights = [rint(position)], [full((), 1, position.dtype)]
    else:
        pixels = [floor(position) + step for step in range(1 - RADII[mode], 1 + RADII[mode])]
        weights = [filter_weight(mode, pixel - position) for pixel in pixels]
    return [
        _Tap(
            clamped(folded(pixel) if padding == "reflection" else pixel, extent),
            select((pixel < 0) | (pixel >= extent), 0, weight) if padding == "zeros" else weight,
        )
        for pixel, weight in zip(pixels, weights, strict=True)
    ]


def _sampled(x: Tensor, batch: Tensor, axes: Sequence[Sequence[_Tap]], channel: Tensor) -> Tensor:
    """Interpolates in `x[batch, *space, channel]`."""
    if product(map(len, axes)) > MOST_NEIGHBOURS:
        raise ModelError(f"{x} has too many axes to interpolate in")

    def at(*chosen: Tensor) -> Tensor:
        if len(chosen) == len(axes):
            return gather(x, batch, *chosen, channel)
        first, *others = (weighted(at(*chosen, tap.pixel), tap.weight) for tap in axes[len(chosen)])
        return sum(others, first)

    return at()


@onnx_op("GridSample", since=16)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode, space = mode.removeprefix("bi"), x.shape[2:]  # Before opset 20: bilinear and bicubic.
    if mode not in ("nearest", *RADII) or padding_mode not in ("zeros", "border", "reflection"):
        raise ModelError(f"there is no mode {mode!r} with padding_mode {padding_mode!r}")
    for own, wanted in (grid.rank, x.rank), (grid.shape[0], x.shape[0]), (grid.shape[-1], len(space)):
        agree(own, wanted, f"{grid} is no grid for {x}")
    axes = []
    for axis, extent in enumerate(space):
        unit = (grid[..., len(space) - 1 - axis, None] + 1) * 0.5
        position = unit * (extent - 1) if align_corners else unit * extent - 0.5
        axes.append(_taps(position, extent, mode, padding_mode, bool(align_corners)))
    shape = (*grid.shape[:-1], x.shape[1])
    result = _sampled(channels_last(in_floats(x)), iota(shape, 0), axes, iota(shape, -1))
    return channels_first(result).cast(x.dtype)


@onnx_op("AffineGrid", since=20)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    batch, _, *space = size.tolist()
    require(0, f"cannot make a grid of {space}", *space)
    rank = len(space)
    matrices = theta.broadcast_to((batch, rank, rank + 1)).unsqueeze(*range(1, 1 + rank))
    result = matrices[..., rank]
    for axis, extent in enumerate(space):
        twice = iota([extent, *[1] * (rank - axis)]).cast(F64) * 2
        unit = twice / constant(extent - 1, F64).maximum(1) if align_corners else (twice + 1) / extent
        result += matrices[..., rank - 1 - axis] * (unit - 1).cast(theta.dtype)
    return result


@onnx_op("DeformConv", since=19)
def deformable_convolution(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **placement: Unpack[Placement],
) -> Tensor:
    sliding, rank = Sliding.over(x.shape[2:], weights.shape[2:], **placement), x.rank - 2
    (batch, channels), counts, window = x.shape[:2], sliding.counts, sliding.window
    shape = (batch, *counts, *window, *split_axis(x, 1, offset_group).shape[1:3])

    def per_tap(given: Tensor, entries: int) -> Tensor:
        """As `[batch, *counts, *window, offset_group, entries]`."""
        given = given.reshape(batch, offset_group, *window, entries, *counts)
        return given.transpose(0, *range(-rank, 0), *range(2, 2 + rank), 1, 2 + rank)

    axes, offsets = [], per_tap(offsets, rank)
    for axis, extent in enumerate(sliding.space):
        place, tap = iota((*shape[:-1], 1), 1 + axis), iota((*shape[:-1], 1), 1 + rank + axis)
        regular = place * sliding.strides[axis] + tap * sliding.dilations[axis] - sliding.before[axis]
        axes.append(_taps(regular.cast(x.dtype) + offsets[..., axis, None], extent, "linear", "zeros"))
    channel = iota([channels]).reshape(*shape[-2:])
    patches = _sampled(channels_last(x), iota(shape, 0), axes, channel)
    if mask is not None:
        patches *= per_tap(mask, 1)
    patches = split_axis(patches.reshape(batch, product(counts), product(window), channels), -1, group)
    filters = split_axis(weights.reshape(*weights.shape[:2], product(window)), 0, group)
    result = contract(patches, "nptgc", filters, "gmct", "npgm")
    return with_bias(result.reshape(batch, *counts, weights.shape[0]), bias)
