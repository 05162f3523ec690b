"""AVX2 has no cheap masks, so its tails are code of their own. Sizes here lie on both sides of its vectors
of 8 floats and of its register tiles."""

from collections.abc import Iterable, Sequence

import pytest

import fuseline
from fuseline.backends.cpu.target import Target
from tests.compiler.networks import Network
from tests.support import assert_same, random, run_onnxruntime

ARCH = "x86-64-v3"

pytestmark = pytest.mark.skipif(not Target.named(ARCH).runs_here, reason="This machine has no AVX2.")


def check(net: Network, dims: Sequence[int | str], shapes: Iterable[Sequence[int]]) -> None:
    model, _ = net.model(dims=dims)
    compiled = fuseline.compile(model, arch=ARCH, threads=2)
    for shape in shapes:
        feeds = {"x": random(*shape)}
        assert_same(compiled.run(None, feeds), run_onnxruntime(model, feeds), atol=1e-4)


@pytest.mark.parametrize(
    ("depth", "columns"), [(1, 1), (3, 7), (8, 8), (5, 9), (17, 16), (33, 17), (600, 49)]
)
def test_matmul(depth: int, columns: int) -> None:
    net = Network()
    net("Relu", net.dense("x", depth, columns))
    check(net, ["rows", depth], [(rows, depth) for rows in (1, 2, 5, 6, 7, 12, 13, 55, 200)])


def test_matmul_packed_at_run_time() -> None:
    net = Network()
    net("MatMul", "x", net("Transpose", "x"))
    check(net, ["rows", "depth"], [(1, 1), (7, 3), (8, 8), (15, 9), (16, 1), (17, 40), (49, 5)])


@pytest.mark.parametrize(
    ("channels", "results", "window", "stride"), [(3, 17, 3, 2), (9, 7, 1, 1), (17, 33, 3, 1), (16, 16, 5, 2)]
)
@pytest.mark.parametrize(("height", "width"), [(1, 1), (7, 13)])
def test_conv(channels: int, results: int, window: int, stride: int, height: int, width: int) -> None:
    net = Network()
    net("Relu", net.conv("x", channels, results, window, stride))
    check(net, ["batch", channels, height, width], [(batch, channels, height, width) for batch in (1, 2)])


@pytest.mark.parametrize(("channels", "width"), [(7, 5), (8, 6), (9, 7), (33, 13)])
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise(channels: int, width: int, stride: int) -> None:
    """Between two pointwise convolutions, it runs channels-last as it does in a real network."""
    net = Network()
    filtered = net.conv(net.conv("x", 3, channels, 1), channels, channels, 3, stride, group=channels)
    net.conv(net("Relu", filtered), channels, 4, 1)
    check(net, [1, 3, 5, width], [(1, 3, 5, width)])


def test_softmax_of_open_length() -> None:
    net = Network()
    net("Softmax", "x")
    check(net, [3, "length"], [(3, length) for length in (1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 100)])


@pytest.mark.parametrize("length", [2, 7, 8, 9, 33])
def test_softmax(length: int) -> None:
    net = Network()
    net("Softmax", "x")
    check(net, ["rows", length], [(rows, length) for rows in (1, 7, 8, 9)])
