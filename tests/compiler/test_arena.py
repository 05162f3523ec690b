"""The arena is hardly larger than it has to be, and sharing it changes no result."""

from collections.abc import Sequence

import pytest

import fuseline
from fuseline.inspection import peak_live_bytes, planned
from tests.compiler import networks
from tests.compiler.networks import Network
from tests.support import assert_same, random, run_onnxruntime

CASES = {
    "resnet": (networks.resnet(), ["batch", 3, 96, 96], [(1, 3, 96, 96), (3, 3, 96, 96)]),
    "mobilenet": (networks.mobilenet(), ["batch", 3, 96, 96], [(1, 3, 96, 96), (3, 3, 96, 96)]),
    "transformer": (
        networks.transformer(width=192, heads=4),
        ["batch", "sequence", 192],
        [(1, 16, 192), (1, 300, 192), (4, 64, 192)],
    ),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("network", "dims", "shapes"), CASES.values(), ids=CASES)
def test_arena_is_within_a_tenth_of_the_live_peak(
    network: Network, dims: Sequence[int | str], shapes: Sequence[Sequence[int]], threads: int
) -> None:
    model, _ = network.model(*shapes[0], dims=dims)
    compiled, function = fuseline.compile(model, threads=threads), planned(model)
    for shape in shapes:
        feeds = {"x": random(*shape)}
        peak = peak_live_bytes(function, feeds, threads)
        assert 0 < peak <= compiled.workspace_bytes(feeds) <= 1.1 * peak, shape
        assert_same(compiled.run(None, feeds), run_onnxruntime(model, feeds), atol=1e-3)


@pytest.mark.parametrize("threads", [1, 8])
@pytest.mark.parametrize("batch", [2, "batch"])
def test_small_mlp_needs_under_512_bytes(batch: int | str, threads: int) -> None:
    model, feeds = networks.mlp(4, 32, 16, 8, 2).model(2, 4, dims=[batch, 4])
    compiled = fuseline.compile(model, threads=threads)
    assert compiled.workspace_bytes(feeds) < 512
    assert_same(compiled.run(None, feeds), run_onnxruntime(model, feeds))


def test_live_peak_counts_only_what_is_alive_at_once() -> None:
    """Each scan is a kernel of its own, so two of the four intermediates are alive at any step."""
    net, x = Network(), "x"
    for _ in range(5):
        x = net("CumSum", x, 1)
    model, feeds = net.model(3, 16, dims=["batch", 16])
    assert peak_live_bytes(planned(model), feeds, threads=1) == 2 * feeds["x"].nbytes
