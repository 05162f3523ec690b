"""Races fuseline against onnxruntime and OpenVINO on the exported workloads, and prints a Markdown table."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from pathlib import Path
from statistics import median
from time import sleep

import numpy as np

from benchmarks import FOLDER
from benchmarks.engines import Array, Engine, Fuseline, OnnxRuntime, OpenVino

ENGINES = {"fuseline": Fuseline, "onnxruntime": OnnxRuntime, "openvino": OpenVino}
ROUNDS = 5
PAUSE = 0.05
"""In seconds, before each turn, so that the threads of the last engine stop spinning."""
TOLERANCE = 1e-4

COLUMNS = (
    *("Workload", "Case", "Threads", "fuseline", "onnxruntime", "OpenVINO"),
    *("Speed vs onnxruntime", "Speed vs OpenVINO", "fuseline error", "OpenVINO error"),
    *("Compile", "Arena", "Live peak"),
)


class Host(BaseManager):
    """A process that holds an engine, whose methods are called from here."""


for name, engine in ENGINES.items():
    Host.register(name, engine)


@dataclass(frozen=True)
class Result:
    workload: str
    case: str
    threads: int
    seconds: Sequence[float]
    """For each of `ENGINES`."""
    error: float
    openvino_error: float
    compile_seconds: float
    arena: int
    peak: int

    @property
    def is_wrong(self) -> bool:
        """Rounding to int8 amplifies the least difference, so that onnxruntime disagrees with itself."""
        return not self.error <= TOLERANCE and not self.workload.endswith("int8")

    def cells(self) -> list[str]:
        ours, *theirs = self.seconds
        return [
            *(self.workload, self.case, str(self.threads)),
            *(f"{s * 1e6:.2f} µs" if s < 1e-3 else f"{s * 1e3:.2f} ms" for s in self.seconds),
            *(f"{s / ours:.2f}x" for s in theirs),
            f"{self.error:.1e}{' **wrong**' if self.is_wrong else ''}",
            f"{self.openvino_error:.1e}",
            f"{self.compile_seconds:.2f} s",
            *(f"{size:,} B" for size in (self.arena, self.peak)),
        ]


def relative_error(outputs: Sequence[Array], references: Sequence[Array]) -> float:
    """Of the worst output."""
    errors = [
        float(np.linalg.norm(y.astype(float) - expected) / np.linalg.norm(expected))
        if y.shape == expected.shape
        else np.inf
        for y, expected in zip(outputs, references, strict=True)
    ]
    return float(np.max(errors))


def take_turns(engines: Sequence[Engine], duration: float) -> list[float]:
    """Each engine's median. Another one starts each round, so that a drift in speed favours none."""
    samples: list[list[float]] = [[] for _ in engines]
    for first in range(ROUNDS):
        for turn in np.roll(range(len(engines)), -first):
            sleep(PAUSE)
            samples[turn] += engines[turn].sample(duration / ROUNDS)
    return [median(own) for own in samples]


def race(workload: Path, threads: int, arch: str | None, duration: float) -> Iterator[Result]:
    with ExitStack() as processes:
        hosts = {name: processes.enter_context(Host(ctx=get_context("spawn"))) for name in ENGINES}
        engines = [
            getattr(host, name)(workload / "model.onnx", threads, arch) for name, host in hosts.items()
        ]
        for case in sorted(workload.glob("*.npz")):
            feeds = dict(np.load(case))
            ours, reference, openvino = (engine.feed(feeds) for engine in engines)
            errors = relative_error(ours, reference), relative_error(openvino, reference)
            seconds = take_turns(engines, duration)
            yield Result(workload.name, case.stem, threads, seconds, *errors, *engines[0].costs(feeds))


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="By default, all that have been exported.")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="Where they were exported to.")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="By default, 1 and 2.")
    parser.add_argument("--arch", help="An LLVM CPU name for fuseline. By default, this machine's.")
    parser.add_argument("--duration", type=float, default=0.75, help="Seconds for each engine and row.")
    options = parser.parse_args()
    exported = sorted(model.parent.name for model in options.folder.glob("*/model.onnx"))
    if not exported or not set(options.workloads) <= set(exported):
        parser.error(f"{options.folder} holds {', '.join(exported) or 'nothing'}. See benchmarks/README.md.")
    if find_spec("openvino_telemetry"):
        parser.error("OpenVINO would report this run. First: pip uninstall openvino-telemetry")

    print(", ".join(f"{name} {version(name)}" for name in ENGINES), end="\n\n")
    print_row(COLUMNS)
    print_row(["---"] * 2 + ["--:"] * (len(COLUMNS) - 2))
    wrong = False
    for workload in options.workloads or exported:
        for threads in options.threads:
            for result in race(options.folder / workload, threads, options.arch, options.duration):
                print_row(result.cells())
                wrong |= result.is_wrong
    sys.exit(wrong)


if __name__ == "__main__":
    main()
