"""Element types. They are NumPy's, with ml_dtypes for the narrow ones."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL, F16, F32, F64 = map(np.dtype, ("bool", "float16", "float32", "float64"))
I8, I16, I32, I64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
U8, U16, U32, U64 = map(np.dtype, ("uint8", "uint16", "uint32", "uint64"))

NATIVE = (BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64)
"""The types that `cast` converts between. All but float16 have arithmetic too.
Any other type is only moved, selected and bitcast: its conversions are formulas over its bits."""

STRING = np.dtype([("string", U64)])
"""A string's number in a table that the run keeps. Equal strings have the same one."""

_SHORT_NAMES = {dtype: "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}" for dtype in NATIVE}
_SHORT_NAMES[STRING] = "string"


def name_of(dtype: DType) -> str:
    return _SHORT_NAMES.get(dtype, dtype.name)


def long_name(dtype: DType) -> str:
    """For messages."""
    return "string" if dtype == STRING else str(dtype)


def named(name: str) -> DType:
    """Raises TypeError if there is no such type."""
    native = {short: dtype for dtype, short in _SHORT_NAMES.items()}
    return np.dtype(native.get(name, getattr(ml_dtypes, name, name)))


def storage(dtype: DType) -> DType:
    """The native type that holds the same bits."""
    return dtype if dtype in NATIVE else np.dtype(f"u{dtype.itemsize}")


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a native type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)
