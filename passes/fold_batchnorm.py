from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuseline.ir import ops
from fuseline.ir.dtypes import F64, Array
from fuseline.ir.evaluate import tabulate
from fuseline.ir.indexing import axis_name
from fuseline.ir.operation import location, shape_of, sources_of
from fuseline.ir.rewriting import Rule, elements_of, rebuild, rewrite
from fuseline.ir.stages import constant_scalar, resolve
from fuseline.ir.symbolic import names
from fuseline.ir.tensor import Tensor


@dataclass(frozen=True)
class _Affine:
    """`product * scale + shift`, with a scale and a shift for each channel of the last axis."""

    product: ops.ConvOp | ops.ContractOp
    weights: Array
    channel_axis: int
    """Of the weights."""
    scale: Array | float = 1.0
    shift: Array | float = 0.0
    steps: int = 0


def _per_channel(value: SSAValue) -> Array | None:
    """The elements of a constant that varies along the last axis alone."""
    read, shape = resolve(value), shape_of(value)
    if (elements := elements_of(read.value)) is None or read.guards or not shape or not elements.size:
        return None
    if not isinstance(shape[-1], int) or not names(read.offset) <= {axis_name(len(shape) - 1)}:
        return None
    return elements.ravel()[tabulate(read.offset, [*[1] * (len(shape) - 1), shape[-1]], {}).ravel()].astype(
        F64
    )


def _affine(value: SSAValue, steps: int) -> _Affine | None:
    """Looks for the product up to so many maps above."""
    op = value.owner
    if isinstance(op, ops.ConvOp | ops.ContractOp) and (weights := elements_of(op.operands[1])) is not None:
        channels = len(op.shape) - 1
        labels = op.labels[1] if isinstance(op, ops.ContractOp) else list(range(weights.ndim))
        return _Affine(op, weights, labels.index(channels)) if channels in labels else None
    if not (steps and isinstance(op, ops.MapOp) and op.fn.data in ("add", "sub", "mul", "div")):
        return None
    operand, other = op.inputs
    if op.fn.data in ("add", "mul") and _per_channel(operand) is not None:
        operand, other = other, operand
    if not operand.has_one_use() or not (inner := _affine(operand, steps - 1)):
        return None
    if (constant := _per_channel(other)) is None:
        return None
    if op.fn.data == "div" and constant_scalar(other) is not None:  # It may be meant to come out even.
        return None
    inner = replace(inner, steps=inner.steps + 1)
    if op.fn.data in ("add", "sub"):
        return replace(inner, shift=inner.shift + (constant if op.fn.data == "add" else -constant))
    factor = constant if op.fn.data == "mul" else 1 / constant
    return replace(inner, scale=inner.scale * factor, shift=inner.shift * factor)


@Rule
def fold_into_weights(op: ops.MapOp) -> Tensor | None:
    """Constant scales and shifts after a product become scaled weights and one bias."""
    with np.errstate(all="ignore"):
        if op.dtype.kind != "f" or not (affine := _affine(op.result, 2)):
            return None
        if affine.steps == 1 and op.fn.data in ("add", "sub"):
            return None
        scale, shift = np.asarray(affine.scale, op.dtype), np.asarray(affine.shift, op.dtype)
        source, weights = (Tensor(operand) for operand in affine.product.operands)
        if (scale != 1).any():
            scaled = affine.weights * scale.reshape(-1, *[1] * (weights.rank - 1 - affine.channel_axis))
            # Weights that overflow or vanish would turn up as NaN where there was none, or the reverse.
            if not np.isfinite(scaled).all() or np.count_nonzero(scaled) != np.count_nonzero(affine.weights):
                return None
            weights = Tensor(scaled)
    if not np.isfinite(shift).all():
        return None
    product = rebuild(affine.product, source, weights)
    product.value.owner.location = location(sources_of(affine.product, op))  # type: ignore[union-attr]
    return product + Tensor(shift) if shift.any() else product


@dataclass(frozen=True)
class FoldBatchNorm(ModulePass):
    """Folds BatchNormalization, however it is spelled, into the convolution or matmul before it."""

    name = "fold-batchnorm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, fold_into_weights, repeat=False)
