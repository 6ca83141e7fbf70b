"""Arrays in .npy, .npz and IDX files, read a block of rows at a time and never unpickled."""

import io
import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.readers.formats.streams import (
    check_unpacked,
    damaged,
    first_bytes,
    open_bytes,
    readable,
)
from deepstate.errors import InputError

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_NPY = b"\x93NUMPY"
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@dataclass(frozen=True)
class StoredArray:
    """An array of which only the header has been read. `name` is for messages."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_column: bool
    open: Opener
    plain_file: Path | None = None
    held: NDArray[Any] | None = None

    @classmethod
    def in_memory(cls, name: str, array: NDArray[Any]) -> "StoredArray":
        return cls(name, array.shape, array.dtype, False, io.BytesIO, held=array)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def blocks(self, rows: int) -> Iterator[NDArray[Any]]:
        """Consecutive blocks of at most this many rows."""
        if self.dtype.hasobject:
            raise InputError(
                f"{self.name} holds Python objects, which would have to be unpickled and could run "
                "code. Save texts and labels with .astype(str), and series of unequal length "
                "padded, with an array of lengths."
            )
        native = self.dtype.newbyteorder("=")
        with self.open() as stream:
            if (whole := self.held) is None:
                _header(stream, self.name)
            if self.by_column and self.plain_file:
                whole = np.load(self.plain_file, mmap_mode="r", allow_pickle=False)
            elif self.by_column:
                whole = self._read(stream, self.shape[::-1]).T
            for start in range(0, self.shape[0], rows):
                if whole is None:
                    shape = (min(rows, self.shape[0] - start), *self.shape[1:])
                    yield self._read(stream, shape).astype(native, copy=False)
                else:
                    yield np.array(whole[start : start + rows], native, order="C")

    def load(self) -> NDArray[Any]:
        return next(self.blocks(max(self.shape[0], 1)), np.empty(self.shape, self.dtype))

    def _read(self, stream: IO[bytes], shape: tuple[int, ...]) -> NDArray[Any]:
        size = math.prod(shape) * self.dtype.itemsize
        data = bytearray()
        # In pieces, so that a header that overstates the size costs no memory.
        while len(data) < size:
            piece = stream.read(min(size - len(data), 1 << 24))
            if not piece:
                raise damaged(self.name)
            data += piece
        return np.frombuffer(data, self.dtype).reshape(shape)


def holds_arrays(path: Path) -> bool:
    """Judged by content."""
    magic = first_bytes(path)[:6]
    if not magic.startswith(b"PK"):
        return magic == _NPY or _is_idx(magic)
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def open_arrays(path: Path, limit: float) -> dict[str, StoredArray]:
    """The arrays of an .npz by key, or the one array of another file under the key ""."""
    if not first_bytes(path).startswith(b"PK"):
        with readable(path), path.open("rb") as stream:
            packed = stream.read(2) == b"\x1f\x8b"
        array = _describe(path.name, partial(open_bytes, path, limit), None if packed else path)
        if packed:
            check_unpacked(path.name, array.size, path.stat().st_size, limit)
        elif not array.dtype.hasobject and array.size >= path.stat().st_size:
            raise damaged(path.name)
        return {"": array}

    with readable(path), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    check_unpacked(
        path.name, sum(m.file_size for m in members if m.compress_type), path.stat().st_size, limit
    )
    arrays = {}
    for member in members:
        key = member.filename.removesuffix(".npy")
        array = _describe(f'"{key}" in {path.name}', partial(_open_member, path, member), None)
        if not array.dtype.hasobject and array.size >= member.file_size:
            raise damaged(array.name)
        arrays[key] = array
    return arrays


@contextmanager
def _open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    if member.flag_bits & 1:
        raise InputError(f"{path.name} has a password. Save it without one.")
    with readable(path), zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        yield stream


def _describe(name: str, opener: Opener, plain_file: Path | None) -> StoredArray:
    with opener() as stream:
        shape, by_column, dtype = _header(stream, name)
    return StoredArray(name, shape, dtype, by_column, opener, plain_file)


def _is_idx(magic: bytes) -> bool:
    return len(magic) >= 4 and magic[:2] == b"\0\0" and magic[2] in _IDX_TYPES and 0 < magic[3] < 5


def _header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    magic = stream.read(4)
    try:
        if _is_idx(magic):
            shape = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))
            return shape, False, np.dtype(_IDX_TYPES[magic[2]])
        if len(magic) < 4:
            raise damaged(name)
        if magic + stream.read(2) != _NPY:
            raise InputError(
                f"{name} is not a NumPy or IDX array, and pickles are never opened. "
                "Save it with numpy.save or numpy.savez."
            )
        if stream.read(2)[:1] == b"\x01":
            return np.lib.format.read_array_header_1_0(stream)
        return np.lib.format.read_array_header_2_0(stream)
    except InputError:
        raise
    except (ValueError, struct.error) as error:
        raise damaged(name) from error
