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
from tests.support import assert_same, main_of, make_model, node, random, run_compiled, run_onnxruntime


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


def test_a_kernel_may_have_rows_that_match_no_axes_of_one_stage():
    """The last product takes two rows at a time, which cuts the four rows of the first in halves."""
    feeds = {"x": random(2, 2, 6), "key": random(6, 16, seed=1)}
    constants = {"query": random(6, 16, seed=2), "value": random(6, 16, seed=3), "bias": random(16)}
    nodes = [
        node("MatMul", "x query", "q"),
        node("MatMul", "x key", "unbiased_k"),
        node("Add", "unbiased_k bias", "k"),
        node("MatMul", "x value", "unbiased_v"),
        node("Add", "unbiased_v bias", "v"),
        node("Transpose", "k", "columns", perm=[0, 2, 1]),
        node("MatMul", "q columns", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v", "mixed"),
        node("CumSum", "mixed axis", "y"),
    ]
    model = make_model(nodes, feeds, constants=constants | {"axis": 0})
    assert_same(run_compiled(model, feeds), run_onnxruntime(model, feeds), atol=1e-4)
