"""Small ONNX graphs in the likeness of real networks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from fuseline.ir.dtypes import Array
from tests.support import Feeds, make_model, node, random


class Network:
    """Collects nodes that follow the input `x`. Values are names, and any other operand is a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = f"y{len(self.nodes)}"
        self.nodes.append(node(operator, " ".join(names), result, name=result, **attributes))
        return result

    def _constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return name

    def weights(self, *shape: int) -> Array:
        return random(*shape, seed=len(self.nodes)) / np.float32(max(shape)) ** 0.5

    def dense(self, x: str, inputs: int, results: int) -> str:
        return self("Add", self("MatMul", x, self.weights(inputs, results)), self.weights(results))

    def conv(self, x: str, inputs: int, results: int, window: int, stride: int = 1, group: int = 1) -> str:
        filters, bias = self.weights(results, inputs // group, window, window), self.weights(results)
        return self("Conv", x, filters, bias, strides=[stride] * 2, pads=[window // 2] * 4, group=group)

    def model(self, *shape: int, dims: Sequence[int | str] | None = None) -> tuple[ModelProto, Feeds]:
        feeds = {"x": random(*shape)}
        return make_model(self.nodes, feeds, constants=self.constants, dims={"x": dims or shape}), feeds


def mlp(*widths: int) -> Network:
    net, x = Network(), "x"
    for layer, (inputs, results) in enumerate(pairwise(widths), 2):
        x = net("Softmax" if layer == len(widths) else "Relu", net.dense(x, inputs, results))
    return net


def resnet() -> Network:
    net = Network()
    x, channels = net("Relu", net.conv("x", 3, 16, 7, stride=2)), 16
    x = net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for results, stride in (16, 1), (32, 2), (32, 1), (64, 2):
        branch = net.conv(net("Relu", net.conv(x, channels, results, 3, stride)), results, results, 3)
        shortcut = x if stride == 1 else net.conv(x, channels, results, 1, stride)
        x, channels = net("Relu", net("Add", branch, shortcut)), results
    net.dense(net("Flatten", net("GlobalAveragePool", x)), channels, 10)
    return net


def mobilenet() -> Network:
    net = Network()
    x, channels = net("Relu", net.conv("x", 3, 16, 3, stride=2)), 16
    for results, stride in (24, 2), (24, 1), (32, 2), (32, 1):
        wide = 6 * channels
        branch = net("Clip", net.conv(x, channels, wide, 1), 0.0, 6.0)
        branch = net("Clip", net.conv(branch, wide, wide, 3, stride, group=wide), 0.0, 6.0)
        branch = net.conv(branch, wide, results, 1)
        x, channels = net("Add", branch, x) if stride == 1 else branch, results
    net("GlobalAveragePool", x)
    return net


def transformer(width: int, heads: int) -> Network:
    net, x = Network(), "x"

    def split(x: str, order: Sequence[int]) -> str:
        projected = net("Reshape", net.dense(x, width, width), [0, 0, heads, width // heads])
        return net("Transpose", projected, perm=order)

    def add_and_norm(x: str, branch: str) -> str:
        return net("LayerNormalization", net("Add", x, branch), net.weights(width), net.weights(width))

    for _ in range(2):
        queries, keys, values = split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1]), split(x, [0, 2, 1, 3])
        attended = net("MatMul", net("Softmax", net("Mul", net("MatMul", queries, keys), 0.2)), values)
        joined = net("Reshape", net("Transpose", attended, perm=[0, 2, 1, 3]), [0, 0, width])
        x = add_and_norm(x, net.dense(joined, width, width))
        x = add_and_norm(x, net.dense(net("Gelu", net.dense(x, width, 4 * width)), 4 * width, width))
    return net
