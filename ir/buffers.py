"""Where the results of a program's steps lie, as the `offsets` that `plan-arena` sets say it.

An offset is a place in the arena, or `ELSEWHERE` for what a block yields, which is written where its owner
wants it. A buffer of late size has no place in the arena, but a slot: -2 is the first and -3 the next.
"""

from xdsl.ir import OpResult, SSAValue

from fuseline.ir import stages
from fuseline.ir.kernels import ELSEWHERE, KernelOp, Stage
from fuseline.ir.symbolic import Dim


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
