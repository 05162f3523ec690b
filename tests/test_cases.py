"""The regression models in cases/, which its README describes."""

from collections.abc import Callable
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper

from fuseline.frontends.onnx.interface import fed_inputs
from fuseline.ir.dtypes import Array
from tests.support import Feeds, assert_same, run_compiled, run_evaluator

MODELS = sorted(Path(__file__).with_name("cases").glob("*/model.onnx"))


def stored(model: Path, kind: str) -> list[Array]:
    files = model.parent.glob(f"test_data_set_0/{kind}_*.pb")
    ordered = sorted(files, key=lambda file: int(file.stem.removeprefix(f"{kind}_")))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in ordered]


@pytest.mark.parametrize("run", [run_evaluator, run_compiled])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.parent.name)
def test_case(model: Path, run: Callable[[Path, Feeds], list[Array]]) -> None:
    names = [value.name for value in fed_inputs(onnx.load(model).graph)]
    feeds = dict(zip(names, stored(model, "input"), strict=True))
    assert_same(run(model, feeds), stored(model, "output"))
