"""`--shape NAME=VALUE`, which both command lines take."""

import re

from fuseline.errors import OptionError

HELP = "Pin a dim (batch=1) or a whole input (image=1,3,224,224; of one axis, x=8,). May be repeated."


def parse_pin(text: str) -> tuple[str, int | tuple[int, ...]]:
    """One entry of `compile`'s `shapes`."""
    name, _, value = text.rpartition("=")
    if not name or not re.fullmatch(r"[0-9]{1,18}([,x][0-9]{1,18})*,?", value):
        raise OptionError(f"--shape takes DIM=SIZE or INPUT=SIZE,SIZE,..., but got {text!r}.")
    return name, int(value) if value.isdecimal() else tuple(map(int, re.findall(r"[0-9]+", value)))
