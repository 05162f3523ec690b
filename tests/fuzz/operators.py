"""Recipes for single operators. Each adds to a graph, and may try what is invalid: the oracle refuses it."""

import math

import numpy as np
from onnx import helper

from tests.fuzz.graph import FLOATS, INTEGERS, SMALL, Open, Recipes, sizes

NUMBERS = (*FLOATS, *INTEGERS)
SIGNED = (*FLOATS, "int64", "int32")

RECIPES = Recipes()

# Arithmetic


@RECIPES.add(3)
def activation(g, x=None):
    x = x or g.operand(FLOATS)
    smooth = "Sigmoid Tanh Erf Gelu HardSwish HardSigmoid LeakyRelu Elu Selu Softplus Softsign SiLU"
    match operator := g.choose(*["Relu"] * 8, "Clip", "Clip", "PRelu", *smooth.split()):
        case "Clip":
            return g.add("Clip", x, min=g.choose(0.0, -1.0, None), max=g.choose(6.0, 0.5, None))
        case "PRelu":
            return g.add("PRelu", x, g.weights(x.shape[g.integer(0, x.rank) :], x.dtype))
        case "SiLU":
            return g.add("Mul", x, g.add("Sigmoid", x))
    return g.add(operator, x)


@RECIPES.add(2)
def unary(g):
    x = g.operand(NUMBERS)
    floating = ("Exp", "Floor", "Ceil", "Round", "Sin", "Cos", "IsNaN", "IsInf") * (x.dtype.kind == "f")
    g.add(g.choose("Neg", "Abs", "Sign", "Identity", *floating), x)


@RECIPES.add()
def of_positive(g):
    x = g.add("Add", g.add("Abs", g.operand(FLOATS)), g.choose(1.0, 0.01))
    match operator := g.choose("Sqrt", "Log", "Reciprocal", "Pow"):
        case "Pow":
            g.add("Pow", x, g.choose(2.0, 3.0, 0.5, -1.0, 1.0, 0.0, 1.7))
        case _:
            g.add(operator, x)


@RECIPES.add(6)
def binary(g):
    x = g.operand(NUMBERS)
    y = g.constant(np.array(g.choose(1, 0, 2, 0.5, -1)).astype(x.dtype)) if g.chance(5) else g.partner(x)
    g.add(g.choose("Add", "Mul", "Sub", "Add", "Mul", "Max", "Min"), *g.permutation([x, y]))


@RECIPES.add()
def division(g):
    x = g.operand(NUMBERS)
    divisor = g.choose(2, 1, 3, 8, -4) if g.chance() else g.partner(x, between=(1, 7))
    if g.chance(3):
        g.add("Mod", x, divisor, fmod=1 if x.dtype.kind == "f" else g.flag())
    else:
        g.add("Div", x, divisor)


@RECIPES.add(2)
def selection(g):
    x = g.operand(NUMBERS)
    condition = g.add(g.choose("Less", "Greater", "Equal", "LessOrEqual"), x, g.partner(x))
    if g.chance(3):
        condition = g.add(g.choose("And", "Or", "Xor"), g.add("Not", condition), g.partner(condition))
    g.add("Where", condition, *g.permutation([x, g.partner(x)]))


@RECIPES.add(2)
def cast(g):
    x, dtype = g.operand(), np.dtype(g.choose("float32", "float64", "float16", "bool", *INTEGERS))
    # What a float outside the range of an integer type gives is undefined.
    if x.dtype.kind == "f" and dtype.kind in "iu":
        size = g.add("Abs", x)
        x = g.add("Where", g.add("Less", size, 100), size if dtype.kind == "u" else x, g.constant(0, x.dtype))
    g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@RECIPES.add(4)
def reduction(g):
    x = g.operand(SIGNED, least_rank=1)
    floating = ("Mean", "Mean", "L2", "SumSquare", "L1", "LogSumExp", "Prod") * (x.dtype.kind == "f")
    operator = "Reduce" + g.choose("Sum", "Max", "Min", *floating)
    if not x.may_be_empty:
        g.add(operator, x, axes=None if g.chance(8) else g.axes(x), keepdims=g.flag())
    else:  # The others have no agreed value over nothing.
        g.add("ReduceSum", x, axes=[axis % x.rank for axis in g.axes(x)], keepdims=g.flag())


@RECIPES.add(2)
def ordering(g):
    x = g.operand(SIGNED, least_rank=1)
    axis = g.axis(x)
    k = g.choose(*(k for k in (1, 2, 5, 17, x.least(axis)) if 0 < k <= x.least(axis)))
    if g.chance():
        g.add("TopK", x, [k], axis=axis, largest=g.choose(None, 0), outputs=2)
    else:
        last = g.choose(None, 1)
        g.add(g.choose("ArgMax", "ArgMin"), x, axis=axis % x.rank, keepdims=g.flag(), select_last_index=last)


@RECIPES.add()
def cumulative_sum(g):
    x = g.operand(SIGNED, least_rank=1)
    g.add("CumSum", x, np.array(g.axis(x)), exclusive=g.flag(), reverse=g.flag())


# Moving data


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
