"""fuseline compiles ONNX models to native code."""

from importlib import import_module
from typing import TYPE_CHECKING

from fuseline.errors import FuselineError, InputError, ModelError, OptionError, UnsupportedError

if TYPE_CHECKING:
    from fuseline import backend
    from fuseline.model import Model, compile
else:

    def __getattr__(name: str) -> object:
        """Imports the compiler only when it is asked for: onnx and xdsl take most of a second."""
        if name in ("compile", "Model"):
            return getattr(import_module("fuseline.model"), name)
        if name == "backend":
            return import_module("fuseline.backend")
        raise AttributeError(f"module 'fuseline' has no attribute {name!r}")


__all__ = [
    "FuselineError",
    "InputError",
    "Model",
    "ModelError",
    "OptionError",
    "UnsupportedError",
    "backend",
    "compile",
]
