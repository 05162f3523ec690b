"""Finds what decides a value that the structure of a program depends on, such as the axes of a reduction."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from xdsl.ir import BlockArgument, Operation, SSAValue

from fuseline.errors import InputError, ModelError, UnsupportedError
from fuseline.frontends.onnx import limits
from fuseline.ir.evaluate import Frame
from fuseline.ir.indexing import estimate
from fuseline.ir.operation import Op, size_of
from fuseline.ir.ops import ConstantOp
from fuseline.ir.symbolic import names
from fuseline.ir.tensor import KNOWN_ELEMENTS, Tensor


class Unspecialised(Exception):
    """The model can be imported only once the shapes of its inputs are given, and the values of these."""

    def __init__(self, reason: str, values: Collection[str] = ()) -> None:
        super().__init__(reason)
        self.values = frozenset(values)


def computed(
    needed: Tensor, inputs: Sequence[Tensor | None], arguments: Mapping[SSAValue, str], node: str
) -> list[Tensor | None]:
    """A node's inputs, with the elements of those that `needed` comes from."""
    history = list(_history(needed.value))
    if deciding := [value for value in history if isinstance(value, BlockArgument)]:
        if large := [arguments[value] for value in deciding if estimate(size_of(value)) > KNOWN_ELEMENTS]:
            raise UnsupportedError(f"a shape or an axis depends on the data in input {large[0]!r}")
        fed = [arguments[value] for value in deciding]
        raise Unspecialised(f"node {node!r} needs the value of {', '.join(map(repr, fed))}", fed)
    operations = list(dict.fromkeys(value.owner for value in history if isinstance(value.owner, Op)))
    if symbols := frozenset().union(*(op.symbols for op in operations), names(*needed.shape)):
        raise Unspecialised(f"node {node!r} needs the value of {', '.join(sorted(symbols))}")
    _check_size(needed.value, limits.MOST_DECIDING_ELEMENTS)
    for op in operations:
        if not isinstance(op, ConstantOp):
            _check_size(op.results[0], limits.MOST_FOLDED_ELEMENTS)
    frame = Frame()
    for op in operations:
        try:
            results = frame.apply(op, [frame.arrays[operand] for operand in op.operands])
        except InputError as error:
            raise ModelError(str(error)) from None
        frame.arrays.update(zip(op.results, results, strict=True))
    stale = [x for x in inputs if x and x.known is None and x.value in frame.arrays]
    if not stale:
        raise UnsupportedError(f"it needs the elements of {needed}, which are too many")
    return [Tensor(frame.arrays[x.value]) if x in stale else x for x in inputs]


def _check_size(value: SSAValue, limit: int) -> None:
    if size_of(value) > limit:
        raise ModelError(f"its shape or axes need {Tensor(value)}, past the limit of {limit:,} elements")


def _history(value: SSAValue) -> Iterator[SSAValue]:
    """The value and all that it is computed from, operands first."""
    seen, pending = set(), [(value, False)]
    while pending:
        value, expanded = pending.pop()
        if expanded:
            yield value
        elif value not in seen:
            seen.add(value)
            operands = value.owner.operands if isinstance(value.owner, Operation) else ()
            pending += [(value, True), *((operand, False) for operand in operands)]
