"""Operators that keep some elements, so that the size of the result depends on data."""

from fuseline.errors import ModelError
from fuseline.frontends.onnx.operators.indexing import gather_along
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.dtypes import BOOL, F32, I64, STRING, U64
from fuseline.ir.flow import fitted, host, loop, size_from
from fuseline.ir.formulas import argsort, concat, full, gather, iota, scan, scatter, select, take
from fuseline.ir.indexing import strides
from fuseline.ir.late import late_symbol
from fuseline.ir.symbolic import LARGEST_SYMBOL, Dim, product
from fuseline.ir.tensor import Tensor, constant


def positions_of(mask: Tensor) -> Tensor:
    """Where a flattened mask holds, in ascending order."""
    flat = mask.reshape(mask.size)
    count = size_from(flat.cast(I64).sum())
    # What is left out goes to one more place at the end.
    places = select(flat, scan(flat.cast(I64), "add") - 1, count)
    return scatter(full([count + 1], 0, I64), iota(flat.shape), places).narrow(0, 0, count)


def coordinates_of(mask: Tensor) -> list[Tensor]:
    """`numpy.nonzero`."""
    positions = positions_of(mask)
    return [positions / step % extent for step, extent in zip(strides(mask.shape), mask.shape, strict=True)]


@onnx_op("NonZero", since=9)
def non_zero(x: Tensor) -> Tensor:
    mask = (x.bitcast(U64) if x.dtype == STRING else x).cast(BOOL)
    if x.rank == 0:
        return full([0, size_from(mask)], 0, I64)
    return concat([axis.unsqueeze(0) for axis in coordinates_of(mask)])


@onnx_op("Compress", since=9, widens=False)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.rank != 1:
        raise ModelError("its condition must have one axis")
    return take(x.reshape(x.size) if axis is None else x, positions_of(condition), axis or 0)


@onnx_op("Unique", since=11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    source = x.reshape(x.size) if axis is None else x
    slices, distinct = source.move_axis(axis or 0, 0), late_symbol("size")
    rows = slices.reshape(slices.shape[0], product(slices.shape[1:]))
    results = [([size], I64) for size in (distinct, rows.shape[0], distinct)]
    first, inverse, counts = host("unique", [rows], results, [distinct], in_order=bool(sorted))
    return [take(source, first, axis or 0), first, inverse, counts]


@onnx_op("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """All images and classes advance together. Each iteration keeps the best box that is left in each."""
    batch, classes, count = scores.shape
    boxes = fitted(boxes, (batch, count, 4), "the boxes")
    eligible = scores > least_score.reshape() if least_score else scores.equals(scores)
    totals = eligible.cast(I64).sum(-1, keepdims=True)
    width = size_from(totals.max().maximum(0))
    # NaN sorts last, behind even a score of minus infinity.
    order = argsort(select(eligible, -scores, float("nan")), count=width)
    rank, image = iota(order.shape, 2), iota(order.shape, 0)
    corners = [gather(side, image, order) for side in _corners(boxes, center_point_box)]
    threshold = overlap.reshape() if overlap else constant(0, F32)

    def iteration(step: Dim, carried: list[Tensor]) -> list[Tensor]:
        left = carried[1]
        best = select(left, rank, width).min(-1, keepdims=True)
        chosen = [gather_along(side, best.minimum(width - 1), 2) for side in corners]
        left &= rank.differs(best) & ~(_overlap(corners, chosen) > threshold)
        return [left.max(), left, best.reshape(batch, classes)]

    limit = size_from(most.maximum(0).minimum(LARGEST_SYMBOL - 1)) if most else 0
    left = rank < totals
    picks = loop(limit, [left.max(), left], iteration, conditional=True)[1][-1].transpose(1, 2, 0)
    images, kinds, turns = coordinates_of(picks < width)
    kept = gather(order, images, kinds, gather(picks, images, kinds, turns))
    return concat([column.unsqueeze(1) for column in (images, kinds, kept)], 1)


def _corners(boxes: Tensor, centred: int) -> list[Tensor]:
    """The two low coordinates, and then the two high ones."""
    a, b, c, d = (boxes[..., column] for column in range(4))
    if centred:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [a.minimum(c), b.minimum(d), a.maximum(c), b.maximum(d)]


def _overlap(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Intersection over union. It is NaN for two empty boxes, and so above no threshold."""

    def area(box: list[Tensor]) -> Tensor:
        return (box[2] - box[0]).maximum(0) * (box[3] - box[1]).maximum(0)

    shared = area([*map(Tensor.maximum, first[:2], second[:2]), *map(Tensor.minimum, first[2:], second[2:])])
    return shared / (area(first) + area(second) - shared)
