"""What goes into a compilation beside the model, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fuseline.runtime.abi import Program, TensorSpec


@dataclass(frozen=True)
class Options:
    """All that changes the program. The number of threads does not."""

    shapes: Mapping[str, int | Sequence[int]]
    arch: str | None


@dataclass(frozen=True)
class Compiled:
    program: Program | None
    """None if its structure depends on what the model is fed."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    """As the file declares them."""
    external: Mapping[str, str]
    """The digest of each file of external data that was read."""
