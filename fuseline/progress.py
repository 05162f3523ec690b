"""A line on the terminal while a model compiles."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.passes import ModulePass

QUIET_SECONDS = 0.3
_CLEAR = "\r\x1b[K"


@contextmanager
def progress(passes: Sequence[ModulePass]) -> Iterator[Iterator[ModulePass]]:
    """Gives the passes one by one, and shows which is running."""
    start, is_shown = time.monotonic(), False

    def show(number: int, activity: str) -> None:
        nonlocal is_shown
        if time.monotonic() - start > QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
            is_shown = True
            print(
                f"{_CLEAR}Compiling ({number}/{len(passes) + 1}): {activity}",
                end="",
                file=sys.stderr,
                flush=True,
            )

    def each() -> Iterator[ModulePass]:
        for number, step in enumerate(passes, 1):
            show(number, step.name)
            yield step
        show(len(passes) + 1, "generating code")

    try:
        yield each()
    finally:
        if is_shown:
            print(_CLEAR, end="", file=sys.stderr, flush=True)
