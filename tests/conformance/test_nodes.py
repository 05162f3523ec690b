"""A seeded share of onnx's node tests. `python -m tests.conformance` runs them all."""

import re
import zlib

import pytest

from tests.conformance.suite import ENGINES, EXPECTED, FORMS, cases, known, outcome

ONE_IN = {"compiled": 8, "evaluator": 3}

SHARE = [
    (engine, form, name)
    for engine in ENGINES
    for form in FORMS
    for name in cases()
    if zlib.crc32(f"{engine} {form} {name}".encode()) % ONE_IN[engine] == 0
]


@pytest.mark.parametrize(("engine", "form", "name"), SHARE)
def test_node(engine: str, form: str, name: str) -> None:
    kind, details = outcome(name, form, ENGINES[engine])
    assert kind in EXPECTED, details


def test_every_listed_pattern_names_a_test() -> None:
    patterns = [pattern for entries in known().values() for entry in entries for pattern in entry["tests"]]
    assert [pattern for pattern in patterns if not any(re.fullmatch(pattern, name) for name in cases())] == []
