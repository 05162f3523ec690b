"""The operators that move data, at the edges and the old opsets that onnx's node tests leave out."""

from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from fuseline.errors import InputError, ModelError
from tests.support import assert_same, make_model, node, random, run_evaluator, run_onnxruntime, single

X = random(3, 4, 5)
NOTHING = np.array([], np.int64)

NODES: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = [
    ("Squeeze", (random(1, 3, 1),), {}),
    ("Squeeze", (random(1, 3, 1),), {"axes": [-1], "opset": 11}),
    ("Unsqueeze", (X,), {"axes": [4, 0], "opset": 7}),
    ("Flatten", (X,), {"axis": 3}),
    ("Reshape", (X, [0, -1, 2]), {}),
    ("Reshape", (random(1, 1), NOTHING), {}),
    ("Expand", (random(3, 1), [2, 1, 0]), {}),
    ("Tile", (X, [2, 0, 1]), {}),
    ("Tile", (X, [1, 3, 2]), {}),
    ("Split", (X,), {"axis": 1, "split": [1, 0, 3], "outputs": 3, "opset": 11}),
    ("Split", (X,), {"axis": -1, "num_outputs": 3, "outputs": 3}),
    ("Slice", (X,), {"starts": [1, -3], "ends": [1000, -1], "axes": [0, 2], "opset": 9}),
    ("Slice", (X, [1], [2**63 - 1], [1], [2**63 - 1]), {}),
    ("Pad", (X,), {"pads": [0, 1, -2, 1, -1, 3], "value": 1.5, "opset": 7}),
    ("Pad", (X, [0, 2, -1, 0, 1, 2]), {"mode": "reflect"}),
    ("Pad", (X, [0, 2, -1, 0, -1, 7]), {"mode": "edge"}),
    ("Pad", (X, [7, 11], None, [-1]), {"mode": "wrap"}),
    ("Pad", (random(2, 2, dtype=bool), [1, 0, 0, 1], True), {}),
    ("Trilu", (random(2, 4, 3, dtype=np.int64), -1), {"upper": 0}),
    ("OneHot", (np.array([[0, -1], [5, 2]]), 3, np.float32([2, 7])), {"axis": 1}),
    ("Gather", (X, -1), {"axis": 1}),
    ("Gather", (X, NOTHING), {"axis": 2}),
    ("Gather", (X, np.int32([[0, -1], [-3, 2]])), {"fed": 2}),
    ("GatherElements", (X, [[[1, -1]], [[0, 2]]]), {"axis": 1, "fed": 2}),
    ("GatherND", (X, [[[1], [-1]], [[0], [2]], [[3], [3]]]), {"batch_dims": 1, "fed": 2}),
    ("Scatter", (X, [[[1, -1]]], random(1, 1, 2)), {"axis": 2, "opset": 9, "fed": 3}),
    ("ScatterND", (X, [[1, -1], [1, 3]], random(2, 5)), {"reduction": "max", "fed": 3}),
    ("ReverseSequence", (X, [4, 1, 2]), {"batch_axis": 0, "time_axis": 1, "fed": 2}),
    ("TopK", (X,), {"k": 2, "axis": 1, "outputs": 2, "opset": 9}),
    ("TopK", (np.array([0, -(2**63), 5, 2**63 - 1, 5]), [5]), {"outputs": 2}),
    ("CumSum", (X, -2), {"exclusive": 1, "reverse": 1}),
    ("Range", (np.float32(1), np.float32(-1), np.float32(-0.3)), {"fed": 0}),
    ("Range", (5, 2, 1), {"fed": 3}),
    ("DepthToSpace", (random(2, 18, 2, 3),), {"blocksize": 3, "mode": "CRD"}),
    ("SpaceToDepth", (random(2, 2, 6, 3),), {"blocksize": 3}),
    ("CenterCropPad", (X, [6, 2]), {"axes": [0, -1]}),
]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("operator", "inputs", "options"), NODES, ids=[entry[0] for entry in NODES])
def test_agrees_with_onnxruntime(
    operator: str, inputs: tuple[Any, ...], options: dict[str, Any], symbolic: bool
) -> None:
    model, feeds = single(operator, *inputs, symbolic=symbolic, **options)
    assert_same(run_evaluator(model, feeds), run_onnxruntime(model, feeds))


BOUNDS = st.integers(-24, 24) | st.sampled_from([-(2**63), -(2**31), 2**31 - 1, 2**63 - 1, 10**9])


@settings(max_examples=300)
@given(st.integers(0, 20), BOUNDS, BOUNDS, st.sampled_from([-3, -1, 1, 2]), st.booleans())
def test_slice_clamps_as_specified(extent: int, start: int, end: int, step: int, symbolic: bool) -> None:
    x = np.arange(extent)
    # Going backwards from before the first element starts at it, where NumPy would give nothing.
    expected = x[max(start, -extent) : end : step]
    model, feeds = single("Slice", x, [start], [end], [0], [step], symbolic=symbolic)
    assert_same(run_evaluator(model, feeds), [expected])


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("extent", [1, 2, 4])
def test_border_may_be_wider_than_the_axis(mode: Any, extent: int) -> None:
    x = random(extent)
    assert_same(run_evaluator(*single("Pad", x, [9, 6], mode=mode, symbolic=True)), [np.pad(x, (9, 6), mode)])


def test_reshape_infers_a_dim_of_an_empty_batch() -> None:
    model, feeds = single("Reshape", random(0, 6), [0, -1, 2])
    assert run_evaluator(model, feeds)[0].shape == (0, 3, 2)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
def test_sparse_constant(indices: Any) -> None:
    parts = map(numpy_helper.from_array, (np.float32([7, 8]), np.array(indices)))
    model = make_model(
        [node("Constant", "", "y", sparse_value=helper.make_sparse_tensor(*parts, [2, 3]))], {}
    )
    assert_same(run_evaluator(model, {}), [np.float32([[0, 7, 0], [0, 0, 8]])])


@pytest.mark.parametrize("index", [3, -4])
def test_index_out_of_range_is_refused(index: int) -> None:
    with pytest.raises(InputError, match="out of range"):
        run_evaluator(*single("Gather", X, [0, index], fed=2))
    with pytest.raises(ModelError, match="out of range"):
        run_evaluator(*single("Gather", X, index))
