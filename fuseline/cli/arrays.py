"""The arrays that commands read, make up and write. Nothing here unpickles."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
from numpy.lib.format import read_array, write_array
from onnx import ModelProto, load_tensor

from fuseline.errors import FuselineError, InputError
from fuseline.frontends.onnx.loading import Source
from fuseline.frontends.onnx.tensors import read_tensor
from fuseline.runtime.abi import TensorSpec
from fuseline.runtime.inputs import Array, by_name


def read(arguments: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, object]:
    """Takes `FILE` and `NAME=FILE`. Arrays without a name go to the remaining inputs, in order."""
    named: dict[str, Array] = {}
    unnamed: list[Array] = []
    for argument in arguments:
        given, _, file = ("", "", argument) if Path(argument).is_file() else argument.rpartition("=")
        for own, array in _contents(Path(file), specs):
            if (name := given or own) in named:
                raise InputError(f"Got input {name!r} twice.")
            if name:
                named[name] = array
            else:
                unnamed.append(array)
    return by_name([spec for spec in specs if spec.name not in named], unnamed, named)


def _contents(path: Path, specs: Sequence[TensorSpec]) -> list[tuple[str, Array]]:
    try:
        match path.suffix.lower():
            case ".npz":
                with ZipFile(path) as archive:
                    return [
                        (member.removesuffix(".npy"), read_array(archive.open(member), allow_pickle=False))
                        for member in archive.namelist()
                    ]
            case ".npy":
                with path.open("rb") as file:
                    return [("", read_array(file, allow_pickle=False))]
            case ".pb":
                tensor = load_tensor(path, "protobuf")
                # Published test data often has names that are not the model's.
                name = tensor.name if any(spec.name == tensor.name for spec in specs) else ""
                return [(name, read_tensor(tensor, Source(ModelProto(), path.absolute())))]
    except Exception as error:  # Four libraries parse these files, and each fails in its own ways.
        raise InputError(f"Cannot read {path}: {_reason(error)}.") from None
    raise InputError(f"Cannot read {path}: inputs are .npz, .npy or .pb files.")


def make_up(specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Open dims have size 1. Integers are 0 or 1, which suits both indices and masks."""
    generator = np.random.default_rng(0)

    def array(spec: TensorSpec) -> Array:
        shape = [dim if isinstance(dim, int) else 1 for dim in spec.shape]
        try:
            values = generator.standard_normal(shape, np.float32)
        except (MemoryError, ValueError):
            raise InputError(f"There is not enough memory for input {spec.name!r} of {shape}.") from None
        return np.asarray(values if _is_float(spec.dtype) else values > 0).astype(spec.dtype)

    return {spec.name: array(spec) for spec in specs}


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Leaves either the whole new file or the old one. `np.savez` could not take an array named `file`."""
    try:
        with TemporaryDirectory(dir=path.parent, prefix=".fuseline-") as folder:
            with ZipFile(draft := Path(folder, path.name), "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        write_array(member, _storable(array), allow_pickle=False)
            draft.replace(path)
    except OSError as error:
        raise FuselineError(f"Cannot write {path}: {_reason(error)}.") from None


def _storable(array: Array) -> Array:
    """The format has no names for the types of ml_dtypes, so they are widened, which is exact."""
    if array.dtype.isbuiltin != 2:
        return array
    return array.astype(np.float32 if _is_float(array.dtype) else np.int8)


def _is_float(dtype: np.dtype[np.generic]) -> bool:
    return "float" in dtype.name


def _reason(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")
