"""Where the results of a program's steps lie, as the `offsets` that `plan-arena` sets say it.

An offset is a place in the arena, or `ELSEWHERE` for what a block yields, which is written where its owner
wants it. A buffer of late size has no place in the arena, but a slot: -2 is the first and -3 the next.
"""

from collections.abc import Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import OpResult, SSAValue

from fuseline.ir import stages
from fuseline.ir.attributes import DimsAttr
from fuseline.ir.control import ceilings
from fuseline.ir.kernels import ELSEWHERE, KernelOp, Stage
from fuseline.ir.symbolic import Dim, substitute, variable


def slot_offset(slot: int) -> int:
    return ELSEWHERE - 1 - slot


def slot_of(offset: Dim) -> int | None:
    return ELSEWHERE - 1 - offset if isinstance(offset, int) and offset < ELSEWHERE else None


def writer(value: SSAValue) -> Stage | None:
    """The stage that stores a kernel's result."""
    if isinstance(value, OpResult) and isinstance(kernel := value.op, KernelOp):
        stage = kernel.yielded[value.index].owner
        assert isinstance(stage, Stage)
        return stage
    return None


def previous_version(value: SSAValue) -> SSAValue | None:
    """The operand that a result is inserted into."""
    if (stage := writer(value)) is None or (target := stages.overwritten(stage)) is None:
        return None
    kernel = value.owner
    assert isinstance(kernel, KernelOp)
    return next(x for x, argument in zip(kernel.inputs, kernel.block.args, strict=True) if argument is target)


def first_version(value: SSAValue) -> SSAValue:
    """The value whose buffer this is, before any inserts."""
    while (previous := previous_version(value)) is not None:
        value = previous
    return value


MARKS = "fl.marks"
"""The attribute of a function that defines `mark.0`, `mark.1` and so on, each in terms of those before it.
Offsets that stand on one another would otherwise repeat the same maxima ever more often."""


def mark(number: int) -> Dim:
    return variable(f"mark.{number}", 2**60)


def marks(function: FuncOp) -> dict[str, Dim]:
    defined = function.attributes.get(MARKS)
    return {str(mark(i)): dim for i, dim in enumerate(defined.data if isinstance(defined, DimsAttr) else ())}


def all_sizes(function: FuncOp, given: Mapping[str, int]) -> dict[str, int]:
    """The values that the plan's symbols take, with late ones at their ceilings."""
    sizes = dict(given)
    for name, dim in (ceilings(function) | marks(function)).items():
        sizes[name] = int(substitute(dim, sizes))
    return sizes
