"""The commands and their options. Each imports its work only when it runs, so that `--help` is quick."""

import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fuseline
from fuseline import pins
from fuseline.errors import FuselineError, OptionError

if TYPE_CHECKING:
    from fuseline.frontends.onnx.interface import Shapes

app = typer.Typer(
    help="Compiles ONNX models to native code. The pass debugger is fuseline-opt.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Device = StrEnum("Device", ["cpu", "cuda"])
Precision = StrEnum("Precision", ["full", "bf16", "int8", "tf32", "fp16"])

TargetOption = Annotated[Device, typer.Option(help="Where the model runs.")]
ShapeOption = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help=pins.HELP)]
ThreadsOption = Annotated[int | None, typer.Option(min=1, help="By default, one for each physical core.")]
PrecisionOption = Annotated[Precision, typer.Option(help="Any but full trades accuracy for speed.")]
ArchOption = Annotated[str | None, typer.Option(help="An LLVM CPU name. By default, this machine's.")]
InputsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--inputs",
        "-i",
        metavar="[NAME=]FILE",
        help="An .npz archive of named arrays, or one array as .npy or ONNX .pb. May be repeated. "
        "Without it, seeded inputs are made up.",
    ),
]


@app.command()
def demo(
    target: TargetOption = Device.cpu,
    shape: ShapeOption = None,
    threads: ThreadsOption = None,
    precision: PrecisionOption = Precision.full,
    arch: ArchOption = None,
) -> None:
    """Compile and run a bundled model of handwritten digits."""
    from fuseline.cli import demo

    shapes = _shapes(shape)
    demo.show(_compile(demo.MODEL, target, shapes, threads, precision, arch), shapes, arch)


@app.command()
def run(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    inputs: InputsOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.npz", help="Save the outputs by name.")
    ] = None,
    target: TargetOption = Device.cpu,
    shape: ShapeOption = None,
    threads: ThreadsOption = None,
    precision: PrecisionOption = Precision.full,
    arch: ArchOption = None,
) -> None:
    """Compile a model, run it once and show its outputs."""
    if output is not None and output.suffix.lower() != ".npz":
        raise typer.BadParameter("its name must end in .npz.", param_hint="--output")
    from fuseline.cli import arrays, display

    compiled = _compile(model, target, _shapes(shape), threads, precision, arch)
    feeds = _feeds(compiled, inputs)
    outputs = dict(zip((spec.name for spec in compiled.outputs), compiled.run(None, feeds), strict=True))
    if output is not None:
        arrays.write(output, outputs)
        display.note(f"Wrote {output}.")
    display.show_arrays(outputs)


def _compile(
    path: Path, target: Device, shapes: "Shapes", threads: int | None, precision: Precision, arch: str | None
) -> "fuseline.Model":
    from fuseline.cli import display

    with display.progress(f"Compiling {path.name}"):
        return fuseline.compile(
            path, target=target.value, shapes=shapes, threads=threads, precision=precision.value, arch=arch
        )


def _feeds(model: "fuseline.Model", files: list[str] | None) -> Mapping[str, object]:
    from fuseline.cli import arrays, display

    if files:
        return arrays.read(files, model.inputs)
    if feeds := arrays.make_up(model.inputs):
        display.note(f"No --inputs, so these are made up from a fixed seed: {display.types(feeds)}.")
    return feeds


def _shapes(texts: list[str] | None) -> "Shapes":
    try:
        return dict(map(pins.parse_pin, texts or ()))
    except OptionError as error:
        raise typer.BadParameter(str(error)) from None


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="fuseline")
    except FuselineError as error:
        print(f"fuseline: error: {error}", file=sys.stderr)
        sys.exit(1)
