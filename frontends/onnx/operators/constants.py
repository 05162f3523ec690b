"""Operators that make a tensor from attributes, sizes or bounds."""

import math
from typing import Any

from fuseline.errors import ModelError, UnsupportedError
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.frontends.onnx.tensors import element_type
from fuseline.ir.builder import require
from fuseline.ir.dtypes import F32, I64
from fuseline.ir.formulas import full, iota, select, tabulate
from fuseline.ir.symbolic import ceildiv, maximum
from fuseline.ir.tensor import Tensor, constant


@onnx_op("Constant")
def constant_(**forms: Any) -> Tensor:
    if len(forms) != 1:
        raise ModelError(f"it must have one value, and has {len(forms)}")
    [(form, value)] = forms.items()
    if "string" in form:
        raise UnsupportedError("string tensors are not supported")
    return value if isinstance(value, Tensor) else constant(value, F32 if "float" in form else I64)


@onnx_op("ConstantOfShape", widens=False)
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    require(0, f"shape {shape.tolist()} has a negative dim", *shape.tolist())
    return (value or constant(0, F32)).reshape().broadcast_to(shape.tolist())


@onnx_op("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ModelError("its step is zero")
    if start.dtype.kind == "f":
        count = max(math.ceil((last - first) / step), 0)
        return iota([count]).cast(start.dtype) * step + first
    distance = (last - first) * (1 if int(step) > 0 else -1)
    return tabulate([maximum(ceildiv(distance, abs(step)), 0)], lambda i: first + i * step).cast(start.dtype)


@onnx_op("EyeLike", widens=False)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise ModelError("its input must be a matrix")
    diagonal = tabulate(x.shape, lambda row, column: column - row)
    return select(diagonal.equals(k), full((), 1, x.dtype if dtype is None else element_type(dtype)), 0)
