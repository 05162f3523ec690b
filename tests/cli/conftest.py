import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import onnx
import pytest

from fuseline import opt
from fuseline.cli import commands
from tests.support import make_model, node, random


class Outcome(NamedTuple):
    status: object
    out: str
    err: str


Shell: TypeAlias = Callable[[str], Outcome]


@pytest.fixture
def shell(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Shell:
    """Runs a command line in this process, in a folder that holds `subtract.onnx`: y = a - b."""
    monkeypatch.chdir(tmp_path)
    feeds = {"a": random(2, 3), "b": random(2, 3)}
    model = make_model([node("Sub", "a b", "y")], feeds, dims={name: ["batch", 3] for name in feeds})
    onnx.save(model, "subtract.onnx")

    def run(line: str) -> Outcome:
        program, *arguments = shlex.split(line)
        try:
            {"fuseline": commands.main, "fuseline-opt": opt.main}[program](arguments)
        except SystemExit as stop:
            return Outcome(stop.code, *capsys.readouterr())
        return Outcome(0, *capsys.readouterr())

    return run
