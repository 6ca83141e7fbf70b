"""Files as streams of bytes or text, whatever their compression and encoding."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from deepstate.errors import InputError

MAX_LINE = 16_000_000
_MOST_GROWTH = 500
_HARMLESS_BYTES = 250_000_000
_SAMPLE_BYTES = 1 << 20
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Bytes outside UTF-8, as `surrogateescape` shows them.
_STRAY = re.compile("[\udc80-\udcff]")
# What Western text in Windows-1252 seldom has: runs of such bytes, its unassigned codes, and
# symbols inside words, where Mac and DOS encodings keep their accented letters.
_NOT_WESTERN = re.compile(
    "[\udc80-\udcff]{3,}|[\udc81\udc8d\udc8f\udc90\udc9d]"
    "|(?<=[a-z])[\udc82-\udc84\udc86-\udc8b\udc8e\udc9f\udca1-\udca7\udcb1\udcb3\udcb9\udcbf](?=[a-z])"
)
_WINDOWS = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return "".join(_WINDOWS[byte] for byte in error.object[error.start : error.end]), error.end


codecs.register_error("deepstate.windows-1252", _as_windows_1252)


def check_unpacked(name: str, size: int, packed: int, limit: float) -> None:
    """Refuse `packed` bytes that unpack to `size`, if that is over `limit` gigabytes or a bomb."""
    if size > limit * 1e9:
        raise InputError(
            f"{name} unpacks to more than {limit:g} GB. If that is right, "
            "raise data.max_unpacked_gb."
        )
    if size > max(_HARMLESS_BYTES, _MOST_GROWTH * packed):
        raise InputError(
            f"{name} unpacks to over {_MOST_GROWTH} times its size, which real data hardly does. "
            "If it is right, save it without compression."
        )


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: gzip.GzipFile, path: Path, limit: float) -> None:
        self._packed, self._name, self._size = packed, path.name, path.stat().st_size
        self._limit = limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._packed.readinto(buffer)
        check_unpacked(self._name, self._packed.tell(), self._size, self._limit)
        return count


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn the errors of a missing, cut or damaged file into one that names it."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path.name} is damaged or not yet whole ({error}). Copy or export it again."
        ) from error
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


@contextmanager
def open_bytes(path: Path, limit: float) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked up to `limit` gigabytes if it is gzipped."""
    with readable(path), path.open("rb") as stream:
        if stream.peek(2)[:2] != b"\x1f\x8b":
            yield stream
            return
        with gzip.GzipFile(fileobj=stream) as packed:
            yield io.BufferedReader(_Unpacked(packed, path, limit), 1 << 16)


def first_bytes(path: Path, count: int) -> bytes:
    with open_bytes(path, float("inf")) as stream:
        return stream.read(count)


def read_lines(path: Path, encoding: str | None, limit: float, *, guess: bool) -> Iterator[str]:
    """The lines of a text file, each ending in "\\n" however it ended on disk.

    Unicode and Windows-1252 are recognised. Any other encoding is refused, unless it is named or
    `guess` allows the likeliest.
    """
    name, errors = _encoding(path, encoding, guess)
    number = 0
    with open_bytes(path, limit) as stream:
        text = io.TextIOWrapper(stream, name, errors)
        try:
            while line := text.readline(MAX_LINE):
                number += 1
                if len(line) == MAX_LINE:
                    raise InputError(
                        f"{path.name}, line {number} has over {MAX_LINE:,} characters. "
                        "Save the file with one row a line."
                    )
                # Joined files have a byte-order mark in the middle, and DOS marks a file's end.
                yield line.lstrip("\ufeff\x1a")
        except UnicodeError as error:
            raise InputError(
                f"{path.name} is not valid {name} after line {number}. "
                "Save it as UTF-8, or name its encoding in data.encoding."
            ) from error


def _encoding(path: Path, named: str | None, guess: bool) -> tuple[str, str]:
    """The codec and its error handler."""
    sample = first_bytes(path, _SAMPLE_BYTES)
    lenient = "deepstate.windows-1252"
    for mark, name in _BOMS:
        if sample.startswith(mark):
            return name, lenient if name == "utf-8-sig" else "strict"
    if named:
        try:
            "a".encode(named)
        except LookupError:
            raise InputError(
                f'data.encoding: "{named}" is not an encoding. Examples: utf-8, cp1251, shift_jis.'
            ) from None
        return named, "strict"
    if sample.count(0) > max(len(sample) / 50, 3):
        even, odd = sample[::2].count(0), sample[1::2].count(0)
        if max(even, odd) < 10 * min(even, odd):
            raise InputError(
                f"{path.name} is not a table or an array that DeepState reads. "
                "Save it as CSV, xlsx, JSON Lines, Parquet, .npy or .npz."
            )
        return "utf-16-be" if even > odd else "utf-16-le", "strict"
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample)
    if sum(map(len, _NOT_WESTERN.findall(text))) <= len(_STRAY.findall(text)) / 5:
        return "utf-8", lenient
    from charset_normalizer import from_bytes

    best = from_bytes(sample[:100_000]).best()
    if guess:
        return (best.encoding, "replace") if best else ("utf-8", lenient)
    raise InputError(
        f"{path.name} is neither Unicode nor Windows-1252"
        f"{f' (it may be {best.encoding})' if best else ''}. "
        "Save it as UTF-8, or name its encoding in data.encoding."
    )
