"""What a model may ask for. Each limit is far above real models, and ends a bad file in an error."""

import math
from collections.abc import Sequence

from fuseline.errors import ModelError
from fuseline.ir.symbolic import Dim, low

MOST_ELEMENTS = 2**34
MOST_AXES = 32
MOST_NESTING = 32
"""Of functions and subgraphs."""
MOST_NODES = 2**20
"""After every call of a function is replaced with its body."""
MOST_FOLDED_ELEMENTS = 2**24
"""In a tensor that has to be computed while compiling, because it decides a shape."""


def check_shape(shape: Sequence[Dim]) -> None:
    if len(shape) > MOST_AXES:
        raise ModelError(f"a tensor has {len(shape)} axes, and the limit is {MOST_AXES}")
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise ModelError(f"shape {list(shape)} has a negative dim")
    # An empty axis excuses nothing: the strides of the others must still fit.
    if math.prod(max(low(dim), 1) for dim in shape) > MOST_ELEMENTS:
        raise ModelError(f"shape {list(shape)} is past the limit of {MOST_ELEMENTS:,} elements in a tensor")
