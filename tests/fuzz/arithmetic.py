"""Recipes for arithmetic. A recipe adds to a graph, and may try what is invalid: the oracle refuses it."""

import numpy as np

from tests.fuzz.graph import COLUMNS, FLOATS, INTEGERS, MOST_PRODUCTS, SIGNED, Recipes, elements
from tests.fuzz.oracle import require

NUMBERS = (*FLOATS, *INTEGERS)

RECIPES = Recipes()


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
    g.cast(x, dtype)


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


@RECIPES.add()
def variadic(g):
    x = g.operand(FLOATS)
    g.add(g.choose("Sum", "Mean", "Max", "Min"), x, *(g.partner(x) for _ in range(g.integer(0, 3))))


@RECIPES.add()
def bitwise(g):
    x = g.operand(INTEGERS)
    if x.dtype.kind == "u" and g.chance():
        g.add("BitShift", x, g.partner(x, between=(0, 8)), direction=g.choose("LEFT", "RIGHT"))
    else:
        g.add(g.choose("BitwiseAnd", "BitwiseOr", "BitwiseXor"), g.add("BitwiseNot", x), g.partner(x))


@RECIPES.add()
def quantisation(g):
    x = g.operand(["float32"])
    require(all(np.isfinite(run.value).all() for run in x.runs))
    scale, zero = g.constant(g.choose(0.25, 2**-6), x.dtype), g.constant(3, g.choose("uint8", "int8"))
    steps = g.add("QuantizeLinear", x, scale, zero)
    if x.rank and g.chance():
        g.add("MatMulInteger", steps, g.weights([x.shape[-1], g.dim(COLUMNS)], steps.dtype), zero)
    else:
        g.add("DequantizeLinear", steps, scale, zero)


@RECIPES.add(2)
def einsum(g):
    """Each axis is kept, shared or summed, and the labels come in any order."""
    x = g.operand(["float32"], least_rank=1)
    left = "abcdef"[: x.rank]
    extents = dict(zip(left, x.shape, strict=True)) | {"m": g.dim(COLUMNS), "n": g.dim()}
    right = "".join(g.permutation(label for label in extents if g.chance()))
    kept = "".join(g.permutation(label for label in extents if label in left + right and not g.chance(3)))
    y = g.weights([extents[label] for label in right], fed_one_in=2)
    require(not (x.may_be_empty or y.may_be_empty) and elements(extents.values()) < MOST_PRODUCTS)
    require(not g.is_wild)  # Infinities may or may not cancel, as the sums are grouped.
    g.add("Einsum", x, y, equation=f"{left},{right}->{kept}")
