"""Pooling over regions of interest.

The size of a region is data, and shapes cannot depend on it. Where it decides how many pixels are read,
we allow for the most that the image could ask for, and leave out the rest with a mask.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fuseline.errors import ModelError
from fuseline.frontends.onnx.operators.interpolation import clamped, filter_weight, weighted
from fuseline.frontends.onnx.operators.sliding import channels_first, channels_last, per_axis
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.dtypes import I64
from fuseline.ir.formulas import ceil, floor, full, gather, iota, select, take
from fuseline.ir.symbolic import Dim
from fuseline.ir.tensor import Tensor


class _Samples(NamedTuple):
    """The pixels that each bin reads along one axis, as `[region, bin, tap]`."""

    pixel: Tensor
    weight: Tensor
    counts: Tensor
    """Whether the tap belongs to a sample at all."""
    number: Tensor
    """Of the samples in a bin, as `[region, 1, 1]`."""


def _samples(start: Tensor, size: Tensor, bins: int, extent: Dim, ratio: int) -> _Samples:
    start, width = start[:, None, None], size[:, None, None] / bins
    number = full(width.shape, ratio, size.dtype) if ratio else ceil(width)
    # Samples are over half a pixel apart, so this many cover the image and pass it on both sides.
    tap = iota([2 * (ratio or 2 * extent + 6)])
    origin, spacing = start + iota([bins, 1]).cast(size.dtype) * width, width / number
    sample = (tap / 2).cast(size.dtype)
    if not ratio:
        sample += floor((-1 - origin) / spacing - 1.5).minimum(number - 1).maximum(0)
    position = origin + (sample + 0.5) * spacing
    within = position.maximum(0).minimum(extent - 1)
    pixel = floor(within) + (tap % 2).cast(size.dtype)
    weight = select((position < -1) | (position > extent), 0, filter_weight("linear", pixel - within))
    return _Samples(clamped(pixel, extent), weight, sample < number, number)


@onnx_op("RoiAlign", since=10)
def roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    if mode not in ("avg", "max") or coordinate_transformation_mode not in (
        "half_pixel",
        "output_half_pixel",
    ):
        raise ModelError(f"there is no mode {mode!r} with coordinates {coordinate_transformation_mode!r}")
    bins, ratio = per_axis("the output's size", [output_height, output_width], 2, 1), max(sampling_ratio, 0)
    (_, channels, height, width), shifts = (
        x.shape,
        opset >= 16 and coordinate_transformation_mode == "half_pixel",
    )
    corners = regions.reshape(images.size, 2, 2) * spatial_scale - (0.5 if shifts else 0)
    start, size = corners[:, 0], corners[:, 1] - corners[:, 0]
    size = size if shifts else size.maximum(1)
    rows = _samples(start[:, 1], size[:, 1], bins[0], height, ratio)
    columns = _samples(start[:, 0], size[:, 0], bins[1], width, ratio)

    def pooled(values: Tensor, samples: _Samples, *spread: int) -> Tensor:
        """Over the taps, which come just before the channels."""
        terms, counts = weighted(values, samples.weight.unsqueeze(*spread)), samples.counts.unsqueeze(*spread)
        return select(counts, terms, 0).sum(-2) if mode == "avg" else select(counts, terms, -math.inf).max(-2)

    x, channel = channels_last(x), iota([channels])
    if ratio:
        row, column = rows.pixel.unsqueeze(2, 3, 5), columns.pixel.unsqueeze(1, 4, 5)
        strips = pooled(gather(x, images.unsqueeze(1, 2, 3, 4, 5), row, column, channel), rows, 2, 3, 5)
    else:
        # Here the bins' columns outnumber the image's, so each of those is pooled just once.
        row, column = rows.pixel.unsqueeze(2, 4), iota([width, 1, 1])
        strips = pooled(gather(x, images.unsqueeze(1, 2, 3, 4), row, column, channel), rows, 2, 4)
        region, band = iota([images.size, 1, 1, 1, 1]), iota([bins[0], 1, 1, 1])
        strips = gather(strips, region, band, columns.pixel.unsqueeze(1, 4), channel)
    result = pooled(strips, columns, 1, 4)
    number = (rows.number.maximum(0) * columns.number.maximum(0))[..., None]
    return channels_first(select(number.equals(0), 0, result / number if mode == "avg" else result))


@onnx_op("MaxRoiPool")
def max_roi_pool(
    x: Tensor, regions: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    (_, _, height, width), (bands, stripes) = x.shape, per_axis("pooled_shape", pooled_shape, 2, 1)
    corners = (regions[:, 1:] * spatial_scale).reshape(regions.shape[0], 2, 2)
    corners = select(corners < 0, ceil(corners - 0.5), floor(corners + 0.5))

    def members(coordinate: int, bins: int, extent: Dim) -> Tensor:
        """Whether a pixel is in a bin, as `[region, bin, pixel]`."""
        first, last = (corners[:, end, coordinate, None, None] for end in range(2))
        size, which = (last - first + 1).maximum(1) / bins, iota([bins, 1]).cast(x.dtype)
        pixel = iota([extent]).cast(x.dtype) - first
        return (pixel >= floor(which * size)) & (pixel < ceil((which + 1) * size))

    rows, columns = members(1, bands, height), members(0, stripes, width)
    images = take(channels_last(x), regions[:, 0].cast(I64))
    strips = select(rows.unsqueeze(3, 4), images.unsqueeze(1), -math.inf).max(2)
    result = select(columns.unsqueeze(1, 4), strips.unsqueeze(2), -math.inf).max(3)
    filled = rows.max(-1).unsqueeze(2, 3) & columns.max(-1).unsqueeze(1, 3)
    return channels_first(select(filled, result, 0))
