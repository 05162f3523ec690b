"""Faults that the fuzzer found, each as the smallest model that shows it."""

import numpy as np
import pytest

from fuseline import pipeline
from fuseline.errors import AssumptionError
from fuseline.frontends.onnx.importer import import_model
from fuseline.frontends.onnx.loading import load
from fuseline.ir.evaluate import evaluate
from fuseline.passes.push_slices import PushSlices
from fuseline.passes.simplify_views import SimplifyViews
from tests.support import assert_same, main_of, make_model, node, random, run_compiled


def test_a_scattered_output_does_not_take_over_a_temporary():
    x, updates = random(4, 3), random(1, 3)
    nodes = [
        node("CumSum", "x axis", "sums"),
        node("Relu", "sums", "target"),
        node("ScatterND", "target rows updates", "y"),
    ]
    feeds = {"x": x, "updates": updates}
    expected = np.maximum(x.cumsum(0), 0)
    expected[2] = updates
    assert_same(
        run_compiled(make_model(nodes, feeds, constants={"axis": 0, "rows": [[2]]}), feeds), [expected]
    )


def test_a_slice_that_moved_above_its_check_is_not_evaluated():
    nodes = [
        node("Transpose", "x", "t", perm=[0, 2, 1]),
        node("Reshape", "t shape", "rows"),
        node("Neg", "rows", "all"),
        node("Slice", "all start end", "y"),
    ]
    feeds = {"x": random(2, 3, 5)}
    constants = {"shape": [0, 15], "start": [4], "end": [6]}
    module = import_model(load(make_model(nodes, feeds, constants=constants, dims={"x": ["n", 3, 5]})), {})
    pipeline.transform(module, pipeline.target_for(None), [SimplifyViews(), PushSlices()])
    with pytest.raises(AssumptionError):
        evaluate(main_of(module), [feeds["x"]])
