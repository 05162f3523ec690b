"""Compiled programs on disk, so that the next process starts without the compiler.

An entry is one file, named `KEY.DIGEST` after what was compiled and after its own contents. It is written
whole and then renamed, and never changed. Whatever goes wrong here costs only the time to compile again.
"""

import hashlib
import mmap
import os
import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from fuseline.runtime.machine import Machine

MOST_BYTES = 8 << 30
MOST_FILES = 2000
"""Beyond either, the oldest files go."""
MAPPED_BYTES = 1 << 20
"""Larger files are mapped, and smaller ones read: each mapping holds a file descriptor."""

_PAGE = 4096


def _identity(status: os.stat_result) -> tuple[int, ...]:
    """Changes whenever the file does."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digest(file: BufferedReader) -> str:
    """Of a file's contents. That of a large one is remembered for as long as it stays the same file."""
    status, now = os.fstat(file.fileno()), time.time_ns()
    if status.st_size < MAPPED_BYTES:
        return hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError, ValueError):
        known, check = _memo(status).read_text().split()
        if check == hashed(known):
            return known
    found = hashlib.file_digest(file, "sha256").hexdigest()
    # A second change within one tick of the file system's clock would leave the times as they are.
    tick = 2 * 10**9 if status.st_ctime_ns % 10**9 == 0 else 2 * 10**7
    if status.st_ctime_ns < now - tick:
        _remember(status, found)
    return found


def fetch(key: str) -> Any:
    """What was stored under the key, or None. Large arrays in it are mapped, not read."""
    with suppress(OSError, ValueError):
        for path in _folder().glob(f"{_full(key)}.*"):
            with path.open("rb") as file:
                if digest(file) == path.suffix[1:]:
                    return _read(file)
            path.unlink()
    return None


def store(key: str, value: object) -> None:
    with suppress(OSError):
        checksum, folder = hashlib.sha256(), _folder()
        partial = _write(checksum, _pieces(value))
        for stale in folder.glob(f"{_full(key)}.*"):
            stale.unlink(missing_ok=True)
        path = partial.replace(folder / f"{_full(key)}.{checksum.hexdigest()}")
        if (status := path.stat()).st_size >= MAPPED_BYTES:
            _remember(status, checksum.hexdigest())
        _trim(folder)


@contextmanager
def keeping(key: str, table: dict[str, bytes]) -> Iterator[None]:
    """Fills an empty table from the cache, and stores it if the body adds to it."""
    table.update({} if table else fetch(key) or {})
    known = len(table)
    yield
    if len(table) > known:
        store(key, dict(table))


def _pieces(value: object) -> Iterator[bytes | memoryview]:
    """A pickle, and then each array that it refers to, from the start of a page."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    header = pickle.dumps((pickled, [buffer.raw().nbytes for buffer in buffers]))
    pieces: list[bytes | memoryview] = [len(header).to_bytes(8) + header, *(x.raw() for x in buffers)]
    for piece in pieces:
        yield piece
        yield bytes(-len(piece) % _PAGE)


def _read(file: BufferedReader) -> Any:
    if (size := os.fstat(file.fileno()).st_size) >= MAPPED_BYTES:
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    else:
        contents = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        contents.write(os.pread(file.fileno(), size, 0))
    end = 8 + int.from_bytes(contents[:8])
    pickled, sizes = pickle.loads(contents[8:end])
    buffers = []
    for size in sizes:
        start = end + -end % _PAGE
        buffers.append(np.frombuffer(contents, np.uint8)[start : (end := start + size)])
    return pickle.loads(pickled, buffers=buffers)


def _write(checksum: "hashlib._Hash", pieces: Iterable[bytes | memoryview]) -> Path:
    path = _folder() / f"partial-{os.urandom(8).hex()}"
    try:
        with path.open("xb") as file:
            for piece in pieces:
                file.write(piece)
                checksum.update(piece)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def _memo(status: os.stat_result) -> Path:
    return _folder() / f"digest-{hashed(_identity(status))}"


def _remember(status: os.stat_result, found: str) -> None:
    with suppress(OSError):
        _memo(status).write_text(f"{found} {hashed(found)}")


def _folder() -> Path:
    """Entries are code, so nobody else may be able to write here. Raises OSError."""
    folder = Path(os.environ.get("FUSELINE_CACHE_DIR") or user_cache_path("fuseline")) / "programs"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if (status := folder.stat()).st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private")
    return folder


def _trim(folder: Path) -> None:
    files = sorted(
        ((entry.stat(), entry.path) for entry in os.scandir(folder)), key=lambda file: -file[0].st_mtime_ns
    )
    held = 0
    for count, (status, path) in enumerate(files):
        held += status.st_size
        if count >= MOST_FILES or held > MOST_BYTES:
            os.unlink(path)


def _full(key: str) -> str:
    return hashed(key, _compiler())


@cache
def _compiler() -> str:
    """Stands for all that shapes a program, but for the model and the options."""
    walk = os.walk(Path(__file__).parent, followlinks=True)
    own = sorted(Path(folder, name) for folder, _, names in walk for name in names if name.endswith(".py"))
    libraries = (find_spec(name) for name in ("llvmlite", "numpy", "onnx", "xdsl"))
    installed = [_identity(os.stat(spec.origin)) for spec in libraries if spec and spec.origin]
    return hashed(hashlib.sha256(b"\0".join(map(Path.read_bytes, own))).digest(), installed, Machine.host())
