"""`fuseline-opt`, the pass debugger: reads a model or printed IR, runs passes, and prints IR or code."""

import argparse
import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, NoReturn

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.universe import XDSL_UNIVERSE, Universe
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from fuseline import pins
from fuseline.backends.cpu.program import ProgramBuilder
from fuseline.backends.cpu.target import Target
from fuseline.errors import FuselineError, ModelError, OptionError, UnsupportedError
from fuseline.frontends.onnx.deciding import Unspecialised
from fuseline.frontends.onnx.importer import import_model
from fuseline.ir.dialect import functions, new_context
from fuseline.ir.kernels import ARENA, EmptyOp, KernelOp
from fuseline.ir.operation import Primitive
from fuseline.ir.ops import ConstantOp
from fuseline.pipeline import DEFAULT
from fuseline.universe import PASSES

_WHOLE_PIPELINE = "default"

_UNDOCUMENTED = {
    "cse": "Merges operations that compute the same value.",
    "dce": "Removes operations whose results nothing uses.",
}
"""xDSL's own passes have no docstrings."""


class Opt(xDSLOptMain):
    def __init__(self, arguments: Sequence[str] | None = None) -> None:
        super().__init__("Runs fuseline's passes on an ONNX model or on printed IR.", arguments)

    def register_all_dialects(self) -> None:
        self.ctx = new_context()

    def register_all_frontends(self) -> None:
        self.available_frontends = {"mlir": XDSL_UNIVERSE.all_frontends["mlir"], "onnx": self._import}

    def register_all_passes(self) -> None:
        self.available_passes = dict(PASSES)

    def register_all_targets(self) -> None:
        printed = XDSL_UNIVERSE.all_targets["mlir"]
        self.available_targets = {"mlir": printed, "llvm": self._emit_llvm, "asm": self._emit_assembly}

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.prog = "fuseline-opt"
        arg_parser.usage = "%(prog)s [FILE] [-p PASSES] [-t mlir|llvm|asm] [options]"
        arg_parser.epilog = f"Among the passes, '{_WHOLE_PIPELINE}' stands for all that compile() runs."
        arg_parser.add_argument(
            "--arch", help="An LLVM CPU name, which this machine need not be able to run."
        )
        arg_parser.add_argument("--shape", action="append", default=[], metavar="NAME=VALUE", help=pins.HELP)
        arg_parser.add_argument("--list-passes", action="store_true", help="Say what each pass does.")

    def setup_pipeline(self) -> None:
        named = tuple(_passes(self.args.passes))
        self.args.passes = ""  # The base class knows no `default`, but its callback verifies and prints.
        super().setup_pipeline()  # type: ignore[no-untyped-call]
        self.pipeline = replace(self.pipeline, passes=named)
        self.shapes = dict(map(pins.parse_pin, self.args.shape))
        self.target = None if self.args.arch is None else Target.named(self.args.arch)

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        stream, extension = super().get_input_stream()
        kind = self.args.frontend or extension.lower()
        if kind == "mlir" and self.shapes:
            stream.close()
            raise OptionError("--shape applies to models. In printed IR, edit the types.")
        if kind not in self.available_frontends:
            stream.close()
            raise ModelError(f"{self.args.input_file} ends in neither .onnx nor .mlir. Say which with -f.")
        return stream, kind

    def apply_passes(self, prog: ModuleOp) -> None:
        if self.target is not None:
            if _is_planned(prog) and (planned := Target.of(prog)).isa != self.target.isa:
                raise OptionError(f"This IR was planned for {planned.name}, not for {self.target.name}.")
            self.target.attach(prog)
        super().apply_passes(prog)

    def _import(self, stream: IO[bytes]) -> ModuleOp:
        # By its path where there is one, since weights may lie beside it.
        source = stream.read() if self.args.input_file is None else Path(self.args.input_file)
        try:
            return import_model(source, self.shapes)
        except Unspecialised as want:
            remedy = "Make that an initializer" if want.values else "Pin the inputs with --shape"
            raise UnsupportedError(f"The model has no one program: {want}. {remedy}.") from None

    def _generate(self, module: ModuleOp) -> ProgramBuilder:
        if not functions(module):
            raise ModelError("There is no function to generate code for.")
        if not _is_planned(module):
            replace(self.pipeline, passes=DEFAULT).apply(self.ctx, module)
        if any(_is_unscheduled(op) for function in functions(module) for op in function.body.ops):
            raise ModelError("The arena was planned before the passes that must come first. Use -p default.")
        return ProgramBuilder(module)

    def _emit_llvm(self, module: ModuleOp, output: IO[str]) -> None:
        generated = self._generate(module)
        generated.module.triple = generated.target.machine.triple
        print(generated.module, file=output)

    def _emit_assembly(self, module: ModuleOp, output: IO[str]) -> None:
        generated = self._generate(module)
        output.write(generated.target.machine.assembly(str(generated.module)))


def _is_planned(module: ModuleOp) -> bool:
    return any(ARENA in function.attributes for function in functions(module))


def _is_unscheduled(op: Operation) -> bool:
    if isinstance(op, KernelOp):
        return op.tile is None
    return isinstance(op, Primitive) and not isinstance(op, ConstantOp | EmptyOp)


def _passes(text: str) -> Iterator[ModulePass]:
    """Beside ours, any pass that xDSL or another installed package registers may be named."""
    for spec in parse_pipeline(text):
        if spec.name == _WHOLE_PIPELINE:
            yield from DEFAULT
        elif kind := PASSES.get(spec.name) or Universe.get_multiverse().all_passes.get(spec.name):
            yield kind().from_spec(spec)
        else:
            raise OptionError(f"There is no pass {spec.name!r}. See --list-passes.")


def _list_passes() -> None:
    summaries = {_WHOLE_PIPELINE: "Runs these as compile() does: " + ",".join(step.name for step in DEFAULT)}
    for name, kind in PASSES.items():
        summaries[name] = " ".join((_UNDOCUMENTED.get(name) or inspect.getdoc(kind()) or "").split())
    for name, summary in summaries.items():
        print(f"{name:{max(map(len, summaries))}}  {summary}")


def _exit(status: int, error: BaseException) -> NoReturn:
    print(f"fuseline-opt: error: {error}".rstrip(), *_excerpts(error), sep="\n", file=sys.stderr)
    sys.exit(status)


def _excerpts(error: BaseException) -> list[str]:
    """A verifier's notes hold the whole module. Only the operation that they underline is worth showing."""
    lines = "\n".join(getattr(error, "__notes__", ())).splitlines()
    return [lines[number - 1].strip() for number, line in enumerate(lines) if line.lstrip().startswith("^^^")]


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        tool = Opt(arguments)
    except (ArgSpecParseError, ValueError) as error:
        _exit(2, error)
    try:
        if tool.args.list_passes:
            _list_passes()
        else:
            tool.run()  # type: ignore[no-untyped-call]
    except (FuselineError, ParseError, DiagnosticException, OSError, UnicodeError) as error:
        _exit(1, error)
