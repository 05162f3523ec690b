"""`compile`, and the model that it gives."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto
from xdsl.dialects.builtin import ModuleOp

from fuseline.errors import AssumptionError, InputError, ModelError, OptionError, UnsupportedError
from fuseline.frontends.onnx import interface
from fuseline.frontends.onnx.deciding import Unspecialised
from fuseline.frontends.onnx.importer import import_model
from fuseline.frontends.onnx.interface import Port, Shapes
from fuseline.frontends.onnx.loading import Loadable, Source, load
from fuseline.ir.dtypes import Array
from fuseline.pipeline import lower, target_for
from fuseline.runtime import inputs
from fuseline.runtime.abi import TensorSpec, outer_type
from fuseline.runtime.cores import default_threads
from fuseline.runtime.executable import Executable
from fuseline.specialise import Specialiser


def compile(
    source: Loadable,
    *,
    target: str = "cpu",
    shapes: Shapes | None = None,
    threads: int | None = None,
    precision: str = "full",
    arch: str | None = None,
    tune: bool = False,
    example_inputs: object = None,
    dynamic_shapes: object = None,
) -> "Model":
    """Compiles an ONNX model, given as a path, as bytes or as a `ModelProto`, to native code.

    `shapes` pins named dims (`{"batch": 1}`) or whole inputs (`{"input": (1, 3, 224, 224)}`). One
    compilation serves all values of the dims that stay open. `threads` defaults to the physical cores that
    this process may use. `arch` is an LLVM CPU name, and defaults to this machine's.
    """
    _check_choice("target", target, "cpu", later=("cuda",))
    _check_choice("precision", precision, "full", later=("bf16", "int8", "tf32", "fp16"))
    _check_choice("tune", tune, False, later=(True,))
    _check_source(source)
    if example_inputs is not None or dynamic_shapes is not None:
        raise OptionError(
            "example_inputs and dynamic_shapes are for PyTorch modules, which are not available."
        )
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise OptionError(f"threads must be a whole number and at least 1, but is {threads!r}.")
    if shapes is not None and not isinstance(shapes, Mapping):
        raise OptionError(f"shapes must be a dict from dims or inputs to their sizes, but is {shapes!r}.")
    return Model(load(source), dict(shapes or {}), int(threads or default_threads()), arch)


class Model(Executable):
    """A compiled model: call it with arrays, or use `run` as in onnxruntime.

    If the structure of its program depends on what it is fed, each call that needs another one compiles it.
    Such a model has no `program`, and its `outputs` are only as exact as its file declares them.
    """

    __slots__ = ("_specialiser",)

    def __init__(self, source: Source, shapes: Shapes, threads: int, arch: str | None) -> None:
        graph, target = source.proto.graph, target_for(arch)

        def build(module: ModuleOp) -> Executable:
            return Executable(lower(module, target), threads)

        # Nothing here refers back to the model, so that it is freed with its last reference.
        self._specialiser = specialiser = Specialiser(source, shapes, build)
        declared = [_spec(_output_port(value)) for value in graph.output]
        try:
            program = lower(import_model(source, shapes), target)
        except Unspecialised:
            self.threads, self.outputs = threads, tuple(declared)
            self.inputs = tuple(map(_spec, interface.input_ports(graph, shapes)))
            self.run, self.__call__ = partial(_run, specialiser), partial(_call, specialiser, self.inputs)
        else:
            super().__init__(program, threads, partial(_fall_back, specialiser))
            self.inputs = tuple(map(_spec, interface.input_ports(graph, shapes)))
            self.outputs = tuple(map(_with_names, self.outputs, declared))

    def workspace_bytes(self, feeds: Mapping[str, object]) -> int:
        if hasattr(self, "program"):
            with suppress(AssumptionError, inputs.UnknownInputError):
                return super().workspace_bytes(feeds)
        return self._specialiser.serve(feeds, Executable.workspace_bytes)


def _run(
    specialiser: Specialiser[Executable],
    output_names: Sequence[str] | None,
    input_feed: Mapping[str, object],
    run_options: object = None,
    *,
    exact: bool = False,
) -> list[Array]:
    return specialiser.serve(input_feed, lambda built, arrays: built.run(output_names, arrays), exact=exact)


def _call(
    specialiser: Specialiser[Executable], specs: Sequence[TensorSpec], /, *arrays: object, **named: object
) -> Any:
    outputs = _run(specialiser, None, inputs.by_name(specs, arrays, named))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _fall_back(
    specialiser: Specialiser[Executable],
    output_names: Sequence[str] | None,
    feeds: Mapping[str, object],
    refusal: InputError,
) -> list[Array]:
    return _run(specialiser, output_names, feeds, exact=isinstance(refusal, AssumptionError))


def _output_port(value: ValueInfoProto) -> Port:
    """A graph need not declare the types of its outputs."""
    with suppress(ModelError):
        return interface.port(value)
    return Port(value.name, np.dtype(object), None)


def _spec(port: Port) -> TensorSpec:
    return TensorSpec(port.name, outer_type(port.dtype), port.shape or ())


def _with_names(compiled: TensorSpec, declared: TensorSpec) -> TensorSpec:
    """The file's names for the dims that stay open."""
    if len(compiled.shape) != len(declared.shape):
        return compiled
    dims = zip(compiled.shape, declared.shape, strict=True)
    shape = (name if isinstance(name, str) and not isinstance(dim, int) else dim for dim, name in dims)
    return TensorSpec(compiled.name, compiled.dtype, tuple(shape))


def _check_choice(option: str, value: object, available: object, later: Sequence[object]) -> None:
    if value != available:
        problem = "is not available in this version" if value in later else "has no meaning"
        raise OptionError(f"{option}={value!r} {problem}. Use {option}={available!r}.")


def _check_source(source: object) -> None:
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        if re.match(r"[a-z]{2,}://", name):
            raise UnsupportedError(f"Compiling from a URL is not available in this version. Download {name}.")
        if name.lower().endswith((".keras", ".tflite")):
            raise UnsupportedError(
                f"Keras and TF Lite files are not available in this version. Convert {name} to ONNX."
            )
    elif any(kind.__module__.startswith("torch.") for kind in type(source).__mro__):
        raise UnsupportedError(
            "PyTorch modules are not available in this version. Use torch.onnx.export first."
        )
    elif not isinstance(source, bytes | bytearray | memoryview | ModelProto):
        raise OptionError(f"source must be a path, bytes or a ModelProto, but is {type(source).__name__}.")
