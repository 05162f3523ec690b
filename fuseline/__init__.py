"""fuseline compiles ONNX models to native code."""

from fuseline.errors import FuselineError

__all__ = ["FuselineError"]
