"""Changes of element type."""

from fuseline.errors import ModelError
from fuseline.frontends.onnx.operators.strings import convert_strings
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.frontends.onnx.tensors import element_type
from fuseline.ir.dtypes import BOOL, STRING, U8
from fuseline.ir.narrow import bit_width, convert
from fuseline.ir.tensor import Tensor


@onnx_op("Cast", since=6, widens=False)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if STRING in (x.dtype, dtype := element_type(to)):
        return convert_strings(x, dtype)
    return convert(x, dtype, saturate=bool(saturate), round_mode=round_mode)


@onnx_op("CastLike", since=15, widens=False)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if STRING in (x.dtype, like.dtype):
        return convert_strings(x, like.dtype)
    return convert(x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


@onnx_op("BitCast", since=26, widens=False)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    if bit_width(dtype) != bit_width(x.dtype):
        raise ModelError(f"{x.dtype} and {dtype} differ in width")
    # Generated code relies on a bool being zero or one.
    return x.bitcast(U8).cast(BOOL) if dtype == BOOL else x.bitcast(dtype)
