"""Late symbols: sizes that a run finds out on its way, where the others come with its inputs.

Compiling again for other shapes does not settle them, so formulas must assume nothing about them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

from fuseline.ir.symbolic import Dim, Expr, names, symbol

_MARK = "_"

_serials: ContextVar[Iterator[int]] = ContextVar("serials")
_shared_serials = count(1)


def late_symbol(stem: str) -> Expr:
    return symbol(f"{_MARK}{stem}{next(_serials.get(_shared_serials))}")


def is_late_name(name: str) -> bool:
    return name.startswith(_MARK)


def is_late(*dims: Dim) -> bool:
    return any(map(is_late_name, names(*dims)))


@contextmanager
def numbering() -> Iterator[None]:
    """Numbers new symbols from one, so that a model always gives the same IR."""
    token = _serials.set(count(1))
    try:
        yield
    finally:
        _serials.reset(token)
