"""Checks a single node against onnxruntime."""

from typing import Any

from fuseline.frontends.onnx.importer import import_model
from tests.support import assert_same, run_evaluator, run_onnxruntime, single


def agrees(operator: str, *inputs: Any, stays_symbolic: bool = True, **options: Any) -> None:
    """Also with the first input's batch and spatial dims left open, which must not need specialising."""
    model, feeds = single(operator, *inputs, **options)
    expected = run_onnxruntime(model, feeds)
    assert_same(run_evaluator(model, feeds), expected)
    for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        if axis != 1 and dim.dim_value > 1:
            dim.dim_param = f"size{axis}"
    if stays_symbolic:
        import_model(model)
    assert_same(run_evaluator(model, feeds), expected)
