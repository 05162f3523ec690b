"""Matrix products and Einstein summation."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fuseline.errors import ModelError
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.builder import agree
from fuseline.ir.dtypes import F64
from fuseline.ir.flow import fitted, host
from fuseline.ir.formulas import contract, matmul
from fuseline.ir.symbolic import Dim
from fuseline.ir.tensor import Tensor


@onnx_op("MatMul")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@onnx_op("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.rank != 2:
        raise ModelError(f"B must be a matrix, not {b}")
    result = matmul(a.move_axis(-1, -2) if transA and a.rank > 1 else a, b.transpose(1, 0) if transB else b)
    dtype = F64 if a.dtype.kind != "f" and (alpha % 1 or beta % 1 or min(alpha, beta) < 0) else a.dtype
    result = scaled(result.cast(dtype), alpha)
    if c is not None and beta != 0:
        result += scaled(c.cast(dtype), beta).broadcast_to(result.shape)
    return result.cast(a.dtype)


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


class _Term(NamedTuple):
    """A tensor with a label for each axis. The axes of an ellipsis are numbered from its end."""

    tensor: Tensor
    labels: list[str]

    def summed_to(self, needed: set[str]) -> "_Term":
        unneeded = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(self.tensor.sum(unneeded), [label for label in self.labels if label in needed])


@onnx_op("Einsum", since=12)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation, operands)
    extents: dict[str, Dim] = dict.fromkeys((label for labels in inputs for label in labels), 1)
    for operand, labels in zip(operands, inputs, strict=True):
        for label, extent in zip(labels, operand.shape, strict=True):
            if extent != 1:
                message = f"{label} stands for both {extents[label]} and {extent} in {equation!r}"
                extents[label] = extent if extents[label] == 1 else agree(extents[label], extent, message)

    def diagonal(x: Tensor, labels: list[str]) -> _Term:
        """Merges the axes that share a label, and leaves out those that broadcast."""
        kept = list(dict.fromkeys(label for label, n in zip(labels, x.shape, strict=True) if n != 1))
        places = [None if n == 1 else kept.index(label) for label, n in zip(labels, x.shape, strict=True)]
        shape = [extents[label] for label in kept]
        return _Term(x.view(shape, lambda *i: [0 if place is None else i[place] for place in places]), kept)

    left, *pending = map(diagonal, operands, inputs)
    while pending:
        right, *pending = pending
        later = {*output, *(label for term in pending for label in term.labels)}
        left, right = left.summed_to({*later, *right.labels}), right.summed_to({*later, *left.labels})
        kept = [label for label in dict.fromkeys(left.labels + right.labels) if label in later]
        left = _Term(contract(*left, *right, kept), kept)
    result, labels = left.summed_to({*output})
    return result.view([extents[label] for label in output], lambda *i: [i[output.index(a)] for a in labels])


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """The labels of the axes of each operand, and of the result."""
    error = ModelError(f"{equation!r} is no equation for {', '.join(map(str, operands))}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands) or not all(re.fullmatch(_TERM, term) for term in (*terms, right)):
        raise error

    def labels(term: str, hidden: int) -> list[str]:
        before, ellipsis, after = term.partition("...")
        return [*before, *(f"...{n}" for n in range(hidden, 0, -1) if ellipsis), *after]

    hidden = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    inputs = list(map(labels, terms, hidden))
    if not arrow:
        right = "..." + "".join(sorted(c for c, count in Counter(left).items() if count == 1 and c.isalpha()))
    output = labels(right, max(hidden))
    available = {label for term in inputs for label in term}
    if [*map(len, inputs)] != [x.rank for x in operands] or len(available & {*output}) != len(output):
        raise error
    return inputs, output


_TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"


@onnx_op("Det", since=11)
def determinant(x: Tensor) -> list[Tensor]:
    square = fitted(x, (*x.shape[:-2], x.shape[-2], x.shape[-2]), "its input")
    return host("determinant", [square], [(x.shape[:-2], x.dtype)])
