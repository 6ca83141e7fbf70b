"""Files as streams of bytes or text, whatever their compression and encoding."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from deepstate.datasets import limits
from deepstate.errors import InputError

# Detectors tell these apart surely. Among the other code pages they guess, and often wrongly.
_SURE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# What Windows-1252 can decode and Western text seldom has: runs of accented letters, symbols
# inside words, where Mac and DOS keep their accents, and the accents and quotes of UTF-8.
_FOREIGN = re.compile(
    rb"[\x80-\xff]{4,}|[\xc0-\xff]{3}"
    rb"|(?<=[a-z])[\x82-\x84\x86-\x8b\x8e\x9f\xa1-\xa7\xb1\xb3\xb9\xbf](?=[a-z])"
)
_UTF_8 = re.compile(rb"\xc3[\xa1-\xaa\xad-\xba]|\xe2\x80[\x90-\xa6]")
_BLOCK = 1 << 17
_NAME_IT = "Save it as UTF-8, or name its encoding in data.encoding."
# How the files start that stand in for data, or that are never opened.
_NO_DATA = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    rb"\S*/annex/objects/": "is a git-annex pointer, not the file itself. Run `git annex get`.",
    rb"outs:\r?\n- md5:": "is a DVC pointer. Run `dvc pull`, and name the file that it brings.",
    rb"(?i)\s*(<!doctype html|<html[^<]*>\s*<(head|meta)|404: not found\s*$)": "is a web page. If "
    "a download saved it in place of the data, download the raw file.",
    rb"\xd0\xcf\x11\xe0": "is an old .xls workbook, or has a password. Save it as xlsx or CSV.",
    rb"\x80[\x02-\x05]": "is a pickle, which can run code as it loads and is never opened. "
    "Save the data as CSV, Parquet, .npy or .npz.",
}


def check_unpacked(name: str, size: int, packed: int, limit: float) -> None:
    """Refuse `packed` bytes that unpack to `size`, if that is over `limit` gigabytes or a bomb."""
    if size > limit * 1e9:
        raise InputError(
            f"{name} unpacks to more than {limit:g} GB. If that is right, "
            "raise data.max_unpacked_gb."
        )
    if size > max(limits.HARMLESS_BYTES, limits.GROWTH * packed):
        raise InputError(
            f"{name} unpacks to over {limits.GROWTH} times its size, which real data hardly does. "
            "If it is right, save it without compression."
        )


def too_long(where: str, longest: int) -> InputError:
    return InputError(f"{where} has over {longest:,} characters. Shorten, divide or remove it.")


def damaged(name: str, error: object = None) -> InputError:
    cause = f" ({error})" if error else ""
    return InputError(f"{name} is damaged or not yet whole{cause}. Copy or export it again.")


class _Unpacked(gzip.GzipFile):
    def __init__(self, stream: IO[bytes], path: Path, limit: float) -> None:
        super().__init__(fileobj=stream)
        self._name, self._bounds = path.name, (path.stat().st_size, limit)

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        check_unpacked(self._name, self.tell(), *self._bounds)
        return count


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn the errors of a missing, cut or damaged file into one that names it."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile) as error:
        raise damaged(path.name, error) from error
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


@contextmanager
def open_bytes(path: Path, limit: float) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked up to `limit` gigabytes if it is gzipped."""
    with readable(path), path.open("rb") as stream:
        packed = stream.peek(2)[:2] == b"\x1f\x8b"
        yield io.BufferedReader(_Unpacked(stream, path, limit), 1 << 16) if packed else stream


def first_bytes(path: Path) -> bytes:
    """Enough to tell the file's format. A file that holds no data is refused here, by its name."""
    with open_bytes(path, float("inf")) as stream:
        start = stream.read(400)
    for pattern, cause in _NO_DATA.items():
        if re.match(pattern, start):
            raise InputError(f"{path.name} {cause}")
    return start


def read_lines(
    path: Path, encoding: str | None, limit: float, *, guess: bool, longest: int = limits.LINE
) -> Iterator[str]:
    """The lines of a text file, in one encoding, each ending in "\\n" however it ended on disk.

    Any encoding but Unicode and Windows-1252 must be named, unless `guess` allows the likeliest.
    """
    name, number = _encoding(path, encoding, limit, guess), 0
    with open_bytes(path, limit) as stream:
        text = io.TextIOWrapper(stream, name, "replace" if guess else "strict")
        try:
            while line := text.readline(longest):
                number += 1
                if len(line) == longest:
                    raise too_long(f"{path.name}, line {number}", longest)
                # Joined files have a byte-order mark in the middle, and DOS marks a file's end.
                yield line.lstrip("\ufeff\x1a")
        except UnicodeError as error:
            where = f" after line {number}" if number else ""
            raise InputError(f"{path.name} is not valid {name}{where}. {_NAME_IT}") from error


def read_text(path: Path) -> str:
    """A whole file, in its likeliest encoding."""
    return path.read_bytes().decode(_encoding(path, None, float("inf"), guess=True), "replace")


def _encoding(path: Path, named: str | None, limit: float, guess: bool) -> str:
    with open_bytes(path, limit) as stream:
        # ASCII is the same in every encoding, so only what follows it can tell.
        blocks = iter(lambda: stream.read(_BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or 0 in block), b"")
    # A last byte that is no character would pass for UTF-8 that the sample cuts short.
    end = b"\n\n\n\n" * (len(sample) < _BLOCK and 0 not in sample)
    found = chardet.detect(sample + end, include_encodings=_SURE, compat_names=False)
    name = found["encoding"] if sample else "utf-8"
    # A byte-order mark is the file's own word, and a setting speaks of all files.
    if named and name not in ("utf-8-sig", "utf-16", "utf-32"):
        return named
    if name is None:
        raise InputError(
            f"{path.name} is not a table or an array that DeepState reads. "
            "Save it as CSV, xlsx, JSON Lines, Parquet, .npy or .npz."
        )
    if name == "cp1252" and (mixed := _UTF_8.search(sample)) and not guess:
        words = sample[max(mixed.start() - 20, 0) : mixed.end()].decode(errors="replace")
        raise InputError(f"{path.name} is only partly UTF-8, as in {words!r}. {_NAME_IT}")
    foreign = sum(map(len, _FOREIGN.findall(sample))) if name == "cp1252" else 0
    if foreign and foreign > len(re.findall(rb"[\x80-\xff]", sample)) / 5:
        name = chardet.detect(sample, prefer_superset=True)["encoding"] or name
        if not guess and name != "Windows-1252":
            raise InputError(
                f"{path.name} is neither Unicode nor Windows-1252 (it may be {name}). {_NAME_IT}"
            )
    return name
