"""Builds subgraphs, and compares one compilation with onnxruntime on several feeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser

import fuseline
from fuseline.frontends.onnx.importer import import_model
from fuseline.ir.dialect import new_context
from fuseline.pipeline import target_for, transform
from fuseline.runtime.executable import Executable
from tests.support import Feeds, assert_same, node, run_evaluator, run_onnxruntime

_LOOP_INPUTS = {"i": TensorProto.INT64, "go": TensorProto.BOOL}


def graph(nodes: Sequence[NodeProto], inputs: str, outputs: str) -> GraphProto:
    """Only a loop's counter `i` and its condition `go` have types."""
    declared = [
        helper.make_tensor_value_info(name, _LOOP_INPUTS[name], [])
        if name in _LOOP_INPUTS
        else ValueInfoProto(name=name)
        for name in inputs.split()
    ]
    return helper.make_graph(
        nodes, "inner", declared, [ValueInfoProto(name=name) for name in outputs.split()]
    )


def const(name: str, value: Any, dtype: Any = np.int64) -> NodeProto:
    return node("Constant", "", name, value=numpy_helper.from_array(np.array(value, dtype)))


def _check_text(module: ModuleOp) -> None:
    module.verify()
    assert str(Parser(new_context(), str(module)).parse_module()) == str(module)


def check(model: ModelProto, *feeds: Feeds) -> fuseline.Model:
    """The one general program must serve all the feeds, and its IR must verify and parse back."""
    _check_text(module := import_model(model))
    transform(module, target_for(None))
    _check_text(module)
    compiled = fuseline.compile(model, threads=2)
    general = Executable(compiled.program, 2)
    for feed in feeds:
        expected = run_onnxruntime(model, feed)
        assert_same(run_evaluator(model, feed), expected)
        assert_same(general.run(None, feed), expected)
    return compiled
