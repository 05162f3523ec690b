"""Recipes for the operators that move data."""

import math

import numpy as np

from tests.fuzz.graph import SIGNED, SMALL, Open, Recipes, sizes

RECIPES = Recipes()


@RECIPES.add(5)
def transpose(g):
    x = g.operand(least_rank=2)
    g.add("Transpose", x, perm=g.permutation(range(x.rank)[::-1]))


@RECIPES.add(5)
def reshape(g):
    """Merges a run of axes, and may cut it up again at other places."""
    x = g.operand(least_rank=1)
    start = g.integer(0, x.rank - 1)
    stop = g.integer(start + 1, x.rank)
    size = math.gcd(*(math.prod(sizes(dim)[run] for dim in x.shape[start:stop]) for run in (0, 1)))
    factor = g.choose(*(n for n in (1, 2, 3, 4, 5, 7, 8, 16) if size % n == 0))
    middle = g.choose([-1], [-1, factor], [factor, -1])
    if any(isinstance(dim, Open) for dim in x.shape[stop:]) or g.chance(6):
        trailing = g.add("Gather", g.add("Shape", x), list(range(stop, x.rank)))
        g.add("Reshape", x, g.add("Concat", g.constant([0] * start + middle), trailing, axis=0))
    else:
        g.add("Reshape", x, [*[0] * start, *middle, *x.shape[stop:]])


@RECIPES.add(2)
def unit_axes(g):
    x = g.operand()
    match g.choose("Unsqueeze", "Squeeze", "Flatten"):
        case "Unsqueeze":
            g.add("Unsqueeze", x, axes=[g.integer(-x.rank - 1, x.rank)])
        case "Squeeze":
            g.add("Squeeze", x, axes=[g.choose(*(axis for axis, dim in enumerate(x.shape) if dim == 1))])
        case "Flatten":
            g.add("Flatten", x, axis=g.integer(0, x.rank))


@RECIPES.add(2)
def repetition(g):
    x = g.operand(least_rank=1)
    if g.chance():
        g.add("Tile", x, [g.choose(1, 1, 2, 3) for _ in x.shape])
    else:
        g.add("Expand", x, [g.choose(*SMALL) if dim == 1 else 1 for dim in (1, *x.shape)][g.flag() :])


@RECIPES.add(4)
def slicing(g):
    x = g.operand(least_rank=1)
    axes = g.axes(x)

    def bounds(axis):
        inner = g.choose(1, -1, 2, -2, x.least(axis) // 2, x.least(axis) + 1)
        if (step := g.choose(1, 1, 1, 2, 3, -1, -2)) < 0:
            return g.choose(-1, inner), g.choose(-(2**63), 0), step
        return *g.choose((0, 1), (0, inner), (inner, 2**63 - 1), (0, 2**31 - 1), (1, -1)), step

    starts, ends, steps = map(list, zip(*map(bounds, axes), strict=True))
    g.add("Slice", x, starts, ends, axes, steps)


@RECIPES.add()
def split(g):
    x = g.operand(least_rank=1)
    axis = g.choose(*(axis for axis, dim in enumerate(x.shape) if isinstance(dim, int) and dim > 1))
    first = g.choose(x.shape[axis] // 2, 1)
    halves = g.add("Split", x, axis=axis, split=[first, x.shape[axis] - first], outputs=2)
    if g.chance():
        g.add("Concat", g.add("Neg", halves[1]), halves[0], axis=axis)


@RECIPES.add(4)
def concat(g):
    x = g.operand(least_rank=1)
    axis = g.axis(x) % x.rank

    def fits(y):
        return (y.dtype, y.rank, y.shape[:axis], y.shape[axis + 1 :]) == (x.dtype, x.rank, before, after)

    before, after = x.shape[:axis], x.shape[axis + 1 :]
    others = [
        (g.chance() and g.pick(fits)) or g.weights([*before, g.dim(), *after], x.dtype, fed_one_in=2)
        for _ in range(g.integer(1, 3))
    ]
    g.add("Concat", *g.permutation([x, *others]), axis=axis)


@RECIPES.add(3)
def pad(g):
    x, mode = g.operand(least_rank=1), g.choose("constant", "constant", "constant", "edge", "reflect", "wrap")

    def amount(extent):
        if mode == "constant":
            return g.choose(0, 0, 1, 2, 5, -1 if extent > 2 else 0)
        return min(g.choose(0, 0, 1, 2), max(extent - 1, 0))

    pads = [amount(x.least(axis)) for axis in [*range(x.rank)] * 2]
    fill = g.choose(None, None, 1.5, "fed") if mode == "constant" else None
    g.add("Pad", x, pads, g.input([], x.dtype) if fill == "fed" else fill, mode=mode)


@RECIPES.add()
def triangle(g):
    g.add("Trilu", g.operand(least_rank=2), np.array(g.integer(-2, 2)), upper=g.flag())


def _indices(g, shape, extent):
    return g.weights(shape, g.choose("int64", "int32"), fed_one_in=2, between=(-extent, max(extent, 1)))


@RECIPES.add(4)
def gather(g):
    x = g.operand(least_rank=1)
    axis = g.choose(*(axis for axis in range(x.rank) if x.least(axis)))
    match g.choose("Gather", "Gather", "GatherElements", "GatherND", "Range"):
        case "Gather":
            shape = [g.dim() for _ in range(g.integer(0, 2))]
            g.add("Gather", x, _indices(g, shape, x.least(axis)), axis=axis)
        case "GatherElements":
            shape = [*x.shape[:axis], g.dim(), *x.shape[axis + 1 :]]
            g.add("GatherElements", x, _indices(g, shape, x.least(axis)), axis=axis)
        case "GatherND":
            bound = max(min(map(x.least, range(axis + 1))), 1)
            g.add("GatherND", x, g.weights([g.dim(), axis + 1], "int64", fed_one_in=2, between=(0, bound)))
        case "Range":
            length = g.add("Gather", g.add("Shape", x), np.array(axis))
            positions = g.add("Range", g.constant(g.flag()), length, g.choose(1, 2))
            if g.chance():
                positions = g.add(g.choose("Div", "Mod", "Sub", "Min"), positions, g.choose(1, 2, 3))
            g.add("Gather", x, positions, axis=axis)


@RECIPES.add(2)
def scatter(g):
    x = g.operand(SIGNED, least_rank=1)
    axis = g.choose(*(axis for axis in range(x.rank) if x.least(axis)))
    count, combine = min(g.choose(*SMALL), x.least(axis)), g.choose(None, "add", "mul")
    shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
    if axis == 0 and g.chance():
        rows = np.arange(x.least(0))[::-1][:count, None]
        g.add("ScatterND", x, rows, g.weights(shape, x.dtype, fed_one_in=2), reduction=combine)
        return
    if combine:
        indices = _indices(g, shape, x.least(axis))
    else:  # Which of two updates to one place wins is undefined.
        orders = (g.generator().random(run.value.shape).argsort(axis) for run in x.runs)
        indices = g.fed(*(order.take(range(count), axis) for order in orders))
    g.add(
        "ScatterElements", x, indices, g.weights(shape, x.dtype, fed_one_in=2), axis=axis, reduction=combine
    )


@RECIPES.add()
def reverse_sequence(g):
    x, time = g.operand(least_rank=2), g.flag()
    lengths = g.weights([x.shape[1 - time]], "int64", fed_one_in=2, between=(1, max(x.least(time), 1) + 1))
    g.add("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


@RECIPES.add(2)
def from_shape(g):
    """Tensors that hold no data of the inputs, as exporters make for masks and positions."""
    x = g.operand(SIGNED, least_rank=1)
    shape = g.add("Shape", x)
    if g.chance():
        y = g.add("ConstantOfShape", shape)
    else:
        y = g.add("Range", g.constant(0), g.add("Gather", shape, np.array(-1)), 1)
        for _ in range(g.integer(0, 3)):
            y = g.add(g.choose("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"), y, g.choose(2, 3, -2, 1, 7))
    g.add(g.choose("Add", "Mul"), x, g.cast(y, x.dtype))
