"""Writes to the terminal, plainly when that is a pipe. Names come from models, and are never markup."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from textwrap import indent

import numpy as np
from rich.console import Console
from rich.text import Text

from fuseline.runtime.inputs import Array

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
_notes = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def note(message: str) -> None:
    _notes.print(message, style="dim")


def progress(message: str) -> AbstractContextManager[object]:
    return _notes.status(Text(message))


def types(arrays: Mapping[str, Array]) -> str:
    return ", ".join(f"{_printable(name)}: {x.dtype}{list(x.shape)}" for name, x in arrays.items())


def show_arrays(arrays: Mapping[str, Array]) -> None:
    for name, array in arrays.items():
        console.print(types({name: array}), style="bold")
        console.print(indent(np.array2string(array, precision=6, threshold=64), "  "))


def _printable(name: str) -> str:
    """A terminal would obey the escape sequences in a name."""
    return name if name.isprintable() else repr(name)
