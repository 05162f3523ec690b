"""The boundary between a compiled program and whatever calls it.

A program exports two C functions. Each returns `OK`, a negative status from this file, or a positive
status k, which stands for `Program.failures[k - 1]`.

    int32_t plan(const int64_t *dims, int64_t threads, int64_t *sizes);
    int32_t run(Context *context, const void *weights, int64_t *dims, void **inputs, void **outputs);

`dims` holds the value of each of `Program.dims`. `plan` checks them and fills `sizes` as `Size` describes.
`run` may follow only a `plan` that succeeded for the same dims and threads. Tensors are dense and row-major,
and aligned to their element size. Programs hold no mutable globals and no addresses of their process.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

PLAN = "fuseline_plan"
RUN = "fuseline_run"

ALIGNMENT = 64
"""Of the workspace, the weights and whatever `allocate` returns, in bytes."""

OK = 0
CANCELLED = -1
OUT_OF_MEMORY = -2
HOST_FAILED = -3


class Context(IntEnum):
    """The pointer-sized fields of a context, in order. Its owner may keep more behind them."""

    WORKSPACE = 0
    """`void *`: as many bytes as `plan` asked for, with any contents."""
    THREADS = 1
    """`intptr_t`: the number that `plan` was given."""
    PARALLEL_FOR = 2
    """`void (*)(Context *, void (*task)(void *closure, int64_t index, int64_t worker), void *closure,
    int64_t count)`: runs the task for each index below `count`, and returns when all have ended.
    Tasks that run at the same time have different workers, and each is below `min(count, threads)`."""
    ALLOCATE = 3
    """`void *(*)(Context *, int64_t slot, int64_t bytes)`: memory whose size depends on data, or null.
    It lasts until the same slot is asked for again, or the caller has read the outputs."""
    HOST = 4
    """`int32_t (*)(Context *, int64_t step, int64_t *dims, void **inputs, void **outputs)`: runs a step
    that is not native code."""
    CANCEL = 5
    """`const volatile int32_t *`: loops end with `CANCELLED` once it is not zero."""


class Size(IntEnum):
    """The entries of `plan`'s `sizes`."""

    WORKSPACE = 0
    """In bytes."""
    WORK = 1
    """A rough count of the run's arithmetic operations."""
    OUTPUT_DIMS = 2
    """From here on: the dims of the first output, then those of the second, and so on."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of a model. A dim is a size, a name, or None where the model gives neither."""

    name: str
    dtype: np.dtype[np.generic]
    shape: tuple[int | str | None, ...]


@dataclass(frozen=True)
class Axis:
    """One axis of one input, by position."""

    input: int
    axis: int


@dataclass(frozen=True)
class Failure:
    """What a positive status means."""

    message: str
    assumption: bool = False
    """The sizes may well be valid, for a program that is compiled for just them."""


@dataclass(frozen=True)
class Program:
    """All that it takes to run a compiled model."""

    code: bytes
    """A relocatable object file. It may call the C library's maths and memory functions."""
    weights: NDArray[np.uint8]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    dims: tuple[tuple[Axis, ...], ...]
    """For each entry of `dims`, the axes that must all have its size."""
    failures: tuple[Failure, ...]
