"""Files as streams of bytes or text, whatever their compression and encoding."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import chardet

from deepstate.datasets import limits
from deepstate.datasets.dialects import Dialect
from deepstate.datasets.options import DataOptions
from deepstate.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# What people's programs save: Unicode, the code pages of Windows, and those of Mac and DOS.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 874, 932, 949, 850)),
    *("gb18030", "big5", "euc-jp", "iso8859-2", "koi8-r", "mac-roman"),
)
# A code page is sure when it is so many times as likely as any other, on so many letters.
_LEAD, _EVIDENCE = 1.25, 12
# As UTF-8 writes an accent within a word, a quote, and a word of another script.
_UTF_8 = re.compile(
    rb"[a-z]\xc3[\xa1-\xbc]|\xe2\x80[\x90-\xa6]"
    rb"|([\xce-\xd9][\x80-\xbf]){6}|([\xe0-\xed][\x80-\xbf]{2}){4}"
)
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

    def readinto(self, buffer: "WriteableBuffer") -> int:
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
    path: Path, encoding: str, limit: float, longest: int = limits.LINE, *, lenient: bool = False
) -> Iterator[str]:
    """The lines of a text file, each ending in "\\n" however it ended on disk."""
    number = 0
    with open_bytes(path, limit) as stream:
        text = io.TextIOWrapper(stream, encoding, "replace" if lenient else "strict")
        try:
            while line := text.readline(longest):
                number += 1
                if len(line) == longest:
                    raise too_long(f"{path.name}, line {number}", longest)
                # Joined files have a byte-order mark in the middle, and DOS marks a file's end.
                yield line.lstrip("\ufeff\x1a")
        except UnicodeError as error:
            where = f" after line {number}" if number else ""
            raise InputError(f"{path.name} is not valid {encoding}{where}. {_NAME_IT}") from error


def read_text(path: Path) -> str:
    """A whole file, in its likeliest encoding."""
    encoding = text_encoding(path, DataOptions(), Dialect(), lenient=True)
    return path.read_bytes().decode(encoding, "replace")


def text_encoding(
    path: Path, options: DataOptions, dialect: Dialect, *, lenient: bool = False
) -> str:
    """Unicode shows itself. A code page is the setting's, or else the source's, or else sure."""
    sample = _beyond_ascii(path, options.max_unpacked_gb)
    if not sample:
        return "utf-8"
    found = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False
    )
    likeliest = found[0]["encoding"]
    # A byte-order mark is the file's own word, and a setting speaks of all files.
    if options.encoding and likeliest not in ("utf-8-sig", "utf-16", "utf-32"):
        return options.encoding
    if likeliest is None:
        raise InputError(
            f"{path.name} is not a table or an array that DeepState reads. "
            "Save it as CSV, xlsx, JSON Lines, Parquet, .npy or .npz."
        )
    if likeliest.startswith("utf"):
        return likeliest
    if not lenient and (mixed := _UTF_8.search(sample)):
        words = sample[max(mixed.start() - 20, 0) : mixed.end()].decode(errors="replace")
        raise InputError(f"{path.name} is only partly UTF-8, as in {words!r}. {_NAME_IT}")
    close = [str(f["encoding"]) for f in found if f["confidence"] * _LEAD > found[0]["confidence"]]
    return _code_page(path.name, sample, close or [likeliest], dialect, lenient)


def _code_page(name: str, sample: bytes, likely: list[str], dialect: Dialect, lenient: bool) -> str:
    """That of the earlier files, or Windows-1252, if it is `likely`. Another must stand alone."""
    texts = {sample.decode(page, "replace"): page for page in reversed(likely)}
    page = dialect.encoding or "cp1252"
    if sample.decode(page, "replace") not in texts:
        if dialect.encoding:
            raise InputError(
                f"{name} looks like {likely[0]}, and the files before it are {page}. {_NAME_IT}"
            )
        sure = len(texts) == 1 and sum(byte > 127 for byte in sample) >= _EVIDENCE
        if not sure and not lenient:
            rivals = " or ".join(page for page in likely if page in texts.values())
            raise InputError(f"{name} is not Unicode, and may be {rivals}. {_NAME_IT}")
        page = likely[0]
    dialect.encoding = page
    return page


def _beyond_ascii(path: Path, limit: float) -> bytes:
    """The first lines that are not ASCII, which is the same in every encoding."""
    with open_bytes(path, limit) as stream:
        blocks = iter(lambda: stream.read(_BLOCK), b"")
        block = next((block for block in blocks if not block.isascii() or 0 in block), b"")
        if 0 in block:
            return block
        lines = (block + stream.readline(_BLOCK)).splitlines()
    return b"".join(line + b"\n" for line in lines if not line.isascii())
