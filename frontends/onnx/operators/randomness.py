"""Random numbers. Each run draws new ones, from a stream that starts at the node's seed if it has one."""

from collections.abc import Sequence

from onnx import TensorProto

from fuseline.frontends.onnx.registry import onnx_op
from fuseline.frontends.onnx.tensors import element_type
from fuseline.ir.builder import require
from fuseline.ir.dtypes import F64, I64, DType
from fuseline.ir.flow import host
from fuseline.ir.formulas import exp, scan
from fuseline.ir.narrow import convert
from fuseline.ir.symbolic import Dim
from fuseline.ir.tensor import Tensor, constant


def draw(distribution: str, shape: Sequence[Dim], seed: float | None) -> Tensor:
    start = None if seed is None else hash(seed) % 2**32
    return host("random", [constant(shape, I64)], [(shape, F64)], distribution=distribution, seed=start)[0]


def _chosen_type(dtype: int | None, like: Tensor) -> DType:
    return like.dtype if dtype is None else element_type(dtype)


def _random(name: str, distribution: str, **defaults: float) -> None:
    def sample(shape: Sequence[Dim], dtype: DType, seed: float | None = None, **given: float) -> Tensor:
        first, second = (given.get(key, default) for key, default in defaults.items())
        spread = second - first if distribution == "uniform" else second
        return convert(draw(distribution, shape, seed) * spread + first, dtype)

    @onnx_op(name)
    def of_shape(*, shape: Sequence[int], dtype: int = TensorProto.FLOAT, **options: float) -> Tensor:
        return sample(shape, element_type(dtype), **options)

    @onnx_op(f"{name}Like", widens=False)
    def like(x: Tensor, *, dtype: int | None = None, **options: float) -> Tensor:
        return sample(x.shape, _chosen_type(dtype, x), **options)


_random("RandomUniform", "uniform", low=0.0, high=1.0)
_random("RandomNormal", "normal", mean=0.0, scale=1.0)


@onnx_op("Bernoulli", since=15, widens=False)
def bernoulli(chances: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return convert(draw("uniform", chances.shape, seed) < convert(chances, F64), _chosen_type(dtype, chances))


@onnx_op("Multinomial", since=7)
def multinomial(
    logits: Tensor, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    batch, classes = logits.shape
    require(classes - 1, "it needs at least one class")
    running = scan(exp(logits - logits.max(1, keepdims=True)).cast(F64), "add")
    marks = draw("uniform", (batch, sample_size), seed) * running[:, -1:]
    passed = (running.unsqueeze(1) <= marks.unsqueeze(2)).cast(I64).sum(2)
    return passed.minimum(classes - 1).cast(element_type(dtype))
