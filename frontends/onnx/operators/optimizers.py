"""One step of the optimisers in `ai.onnx.preview.training`, for any number of tensors."""

from collections.abc import Callable, Sequence
from functools import partial

from fuseline.errors import ModelError
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.ir.formulas import select, sqrt
from fuseline.ir.tensor import Tensor, apply

training_op = partial(onnx_op, domain="ai.onnx.preview.training")


@training_op("Adagrad")
def adagrad(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient += x * norm_coefficient
        squares += gradient * gradient
        decayed = rate.cast(x.dtype) / (1 + count.cast(x.dtype) * decay_factor)
        return x - decayed * gradient / (sqrt(squares) + epsilon), squares

    return _each(update, tensors, 3)


@training_op("Momentum")
def momentum(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    if mode not in ("standard", "nesterov"):
        raise ModelError(f"there is no mode {mode!r}")

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
        gradient += x * norm_coefficient
        velocity = velocity * alpha + select(count > 0, gradient * beta, gradient)
        return x - rate.cast(x.dtype) * (
            gradient + velocity * alpha if mode == "nesterov" else velocity
        ), velocity

    return _each(update, tensors, 3)


@training_op("Adam")
def adam(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient += x * norm_coefficient
        mean, squares = (
            mean * alpha + gradient * (1 - alpha),
            squares * beta + gradient * gradient * (1 - beta),
        )
        steps = count.cast(x.dtype)
        correction = select(
            count > 0, sqrt(1 - apply("pow", beta, steps)) / (1 - apply("pow", alpha, steps)), 1
        )
        moved = x - rate.cast(x.dtype) * correction * mean / (sqrt(squares) + epsilon)
        return moved * (1 - norm_coefficient_post), mean, squares

    return _each(update, tensors, 4)


def _each(update: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], kinds: int) -> list[Tensor]:
    """Inputs and outputs both list all tensors of one kind before those of the next."""
    count, rest = divmod(len(tensors), kinds)
    if rest:
        raise ModelError(f"it needs {kinds} inputs for each tensor")
    results = [update(*tensors[first::count]) for first in range(count)]
    return [y for kind in zip(*results, strict=True) for y in kind]
