"""The engines in the race. Each lives in a process of its own, and imports its library only there."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import Timer
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Feeds: TypeAlias = Mapping[str, Array]

SHORTEST_SAMPLE = 1e-3
"""In seconds. Quicker calls are timed in batches, so that reading the clock does not count."""


class Engine(ABC):
    call: Callable[[], Any]
    """One inference. It is a `partial`, which adds no Python frame to what is timed."""

    @abstractmethod
    def __init__(self, model: Path, threads: int, arch: str | None) -> None: ...

    @abstractmethod
    def feed(self, feeds: Feeds) -> list[Array]:
        """Sets `call`, and gives its outputs."""

    def sample(self, duration: float) -> list[float]:
        """Seconds per call, measured again and again. Finding the size of a batch warms the caches."""
        timer, calls, end = Timer(self.call), 1, perf_counter() + duration
        while timer.timeit(calls) < SHORTEST_SAMPLE:
            calls *= 2
        samples = [timer.timeit(calls) / calls]
        while perf_counter() < end:
            samples.append(timer.timeit(calls) / calls)
        return samples


class Fuseline(Engine):
    def __init__(self, model: Path, threads: int, arch: str | None) -> None:
        from fuseline import compile, inspection

        with TemporaryDirectory() as empty:
            os.environ["FUSELINE_CACHE_DIR"], start = empty, perf_counter()
            self.model = compile(model, threads=threads, arch=arch)
            self.compile_seconds = perf_counter() - start
        self.function = inspection.planned(model, arch=arch)

    def feed(self, feeds: Feeds) -> list[Array]:
        self.call = partial(self.model.run, None, feeds)
        return list(self.call())

    def costs(self, feeds: Feeds) -> tuple[float, int, int]:
        """The seconds that compiling took, and the bytes of the arena and of the live peak."""
        from fuseline.inspection import peak_live_bytes

        peak = peak_live_bytes(self.function, feeds, self.model.threads)
        return self.compile_seconds, self.model.workspace_bytes(feeds), peak


class OnnxRuntime(Engine):
    def __init__(self, model: Path, threads: int, arch: str | None) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def feed(self, feeds: Feeds) -> list[Array]:
        self.call = partial(self.session.run, None, feeds)
        return list(self.call())


class OpenVino(Engine):
    def __init__(self, model: Path, threads: int, arch: str | None) -> None:
        import openvino

        self.core = openvino.Core()
        self.model = self.core.read_model(model)
        self.settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # Or it may take fewer threads than the others.
            "INFERENCE_PRECISION_HINT": "f32",  # Or it computes in bf16 where it can.
        }

    def feed(self, feeds: Feeds) -> list[Array]:
        self.model.reshape({name: list(array.shape) for name, array in feeds.items()})
        request = self.core.compile_model(self.model, "CPU", self.settings).create_infer_request()
        self.call = partial(request.infer, feeds, share_inputs=True)
        return list(self.call().to_tuple())
