"""onnx's node tests, each in three forms, and what becomes of them in fuseline."""

import pickle
import re
import tempfile
import tomllib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.backend.test import loader, runner

import fuseline
from fuseline.errors import UnsupportedError
from fuseline.ir.dtypes import Array
from tests.support import Feeds, run_evaluator

Runner = Callable[[ModelProto, Feeds], Sequence[Array]]

FORMS = ("given", "symbolic", "constant")

_CACHE = Path(__file__).parents[2] / ".pytest_cache" / f"node-tests-{onnx.__version__}.pickle"


@dataclass(frozen=True)
class Case:
    model: bytes
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    rtol: float
    atol: float


@cache
def cases() -> dict[str, Case]:
    """onnx computes them while it is imported, which is slow, so they are kept between runs."""
    if not _CACHE.exists():
        _CACHE.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_CACHE.parent, delete=False) as file:
            pickle.dump(_generated(), file)
        Path(file.name).replace(_CACHE)
    return {name: Case(*fields) for name, fields in pickle.loads(_CACHE.read_bytes()).items()}


def _generated() -> dict[str, tuple[Any, ...]]:
    with warnings.catch_warnings(action="ignore"):
        tests = sorted(loader.load_model_tests(kind="node"), key=lambda test: test.name)
    return {
        test.name.removeprefix("test_"): (
            test.model.SerializeToString(),
            *test.data_sets[0],
            test.rtol,
            test.atol,
        )
        for test in tests
    }


@cache
def known() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_name("refusals.toml").read_text())


def _listed(kind: str, name: str) -> dict[str, Any] | None:
    entries = known().get(kind, [])
    return next(
        (entry for entry in entries if any(re.fullmatch(test, name) for test in entry["tests"])), None
    )


def run_backend(model: ModelProto, feeds: Feeds) -> Sequence[Array]:
    return fuseline.backend.run_model(model, feeds)


ENGINES: dict[str, Runner] = {"compiled": run_backend, "evaluator": run_evaluator}

EXPECTED = ("passed", "refused", "inexact", "random")


def outcome(name: str, form: str, run: Runner) -> tuple[str, str]:
    """One of `EXPECTED`, or else failed, unlisted (a new refusal) or stale (a listed one), with details."""
    case, refusal, inexact = cases()[name], _listed("refusal", name), _listed("inexact", name)
    expected = list(map(_array, case.outputs))
    try:
        actual = run(*_in_form(case, form))
        if chance := _listed("random", name):
            assert [(y.dtype, y.shape) for y in actual] == [(y.dtype, y.shape) for y in expected]
            return "random", chance["reason"]
        try:
            _compare(expected, actual, case.rtol, case.atol)
        except AssertionError:
            if not inexact:
                raise
            _compare(expected, actual, case.rtol, inexact["atol"])
            return "inexact", inexact["reason"]
    except UnsupportedError as error:
        return "refused" if refusal else "unlisted", str(error)
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"
    return ("stale", "it passes, but is listed as refused") if refusal else ("passed", "")


def _compare(expected: Sequence[Any], actual: Sequence[Any], rtol: float, atol: float) -> None:
    """onnx's own comparison iterates over each tensor of a sequence, which a scalar does not allow."""
    assert [type(y) is list for y in actual] == [type(y) is list for y in expected]
    for theirs, ours in zip(expected, actual, strict=True):
        pair = (theirs, ours) if isinstance(ours, list) else ([theirs], [ours])
        runner.Runner.assert_similar_outputs(*pair, rtol, atol)


def _in_form(case: Case, form: str) -> tuple[ModelProto, Feeds]:
    model = ModelProto.FromString(case.model)
    feeds = {value.name: _array(x) for value, x in zip(model.graph.input, case.inputs, strict=False)}
    if form == "symbolic":
        # Each dim gets a name of its own, so whatever must agree has to be checked as the model runs.
        for position, value in enumerate(model.graph.input):
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                dim.dim_param = f"input{position}_axis{axis}"
    elif form == "constant":
        constants = [name for name, x in feeds.items() if isinstance(x, np.ndarray)]
        model.graph.initializer.extend(numpy_helper.from_array(feeds.pop(name), name) for name in constants)
    return model, feeds


def _array(value: Any) -> Any:
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value
