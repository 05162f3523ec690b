"""Convolution and its transpose."""

from typing import Unpack

from fuseline.frontends.onnx.operators.sliding import Placement, Sliding, channels_first, channels_last
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.formulas import conv
from fuseline.ir.tensor import Tensor


def with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    """Finishes a channels-last result."""
    return channels_first(result if bias is None else result + bias.reshape(result.shape[-1]))


@onnx_op("Conv")
def convolution(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, group: int = 1, **placement: Unpack[Placement]
) -> Tensor:
    sliding = Sliding.over(x.shape[2:], weights.shape[2:], **placement)
    filters = weights.transpose(*range(2, weights.rank), 1, 0)
    result = conv(
        channels_last(x), filters, sliding.strides, sliding.dilations, sliding.before, sliding.after, group
    )
    return with_bias(result, bias)
