"""Records of an xlsx workbook, with each cell as the person saw it."""

import datetime
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from deepstate.datasets import limits
from deepstate.datasets.readers.formats.headers import SAMPLE_ROWS, filled, named_header
from deepstate.datasets.readers.formats.streams import check_unpacked, damaged, readable
from deepstate.datasets.readers.formats.table_file import Record, Records, TableFile
from deepstate.datasets.readers.names import name_key
from deepstate.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

logger = logging.getLogger(__name__)

_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")


def records(file: TableFile) -> Records | None:
    return _rows(file) if file.magic.startswith(b"PK\x03\x04") else None


def _rows(file: TableFile) -> Records:
    import openpyxl

    path, options = file.path, file.options
    with readable(path), zipfile.ZipFile(path) as archive:
        _check_size(archive, path, options.max_unpacked_gb)
    # Given a stream, openpyxl does not judge the file by its name.
    with path.open("rb") as stream:
        try:
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            yield from _records(_choose_sheet(book, path.name, options.sheet, file.expect))
        except InputError:
            raise
        except Exception as error:
            # openpyxl has no error class of its own for damaged content.
            raise damaged(path.name, f"{type(error).__name__}: {error}") from error


def _check_size(archive: zipfile.ZipFile, path: Path, limit: float) -> None:
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    check_unpacked(path.name, size, path.stat().st_size, limit)
    if size > limits.WORKBOOK_BYTES:
        raise InputError(f"{path.name} unpacks to {size / 1e9:.1f} GB. Save it as CSV.")
    if not any(member.filename.startswith("xl/") for member in members):
        raise InputError(f"{path.name} is no xlsx workbook. Unpack it, or save it as xlsx or CSV.")
    for member in members:
        if "worksheets/" in member.filename and member.file_size > limits.EMPTY_WORKBOOK_BYTES:
            with archive.open(member) as sheet:
                blocks = iter(partial(sheet.read, 1 << 22), b"")
                values = sum(block.count(b"v>") + block.count(b"is>") for block in blocks)
            if values < member.file_size / 1000:
                raise InputError(
                    f"{path.name} has {member.file_size // 10**6} MB of empty rows and cells. "
                    "Copy the filled rows to a new workbook."
                )


def _choose_sheet(
    book: "Workbook", source: str, wanted: str | None, expect: Sequence[str]
) -> "ReadOnlyWorksheet":
    sheets = book.worksheets
    titles = [sheet.title for sheet in sheets]
    if wanted is not None:
        for sheet in sheets:
            if name_key(sheet.title) == name_key(wanted):
                return sheet
        raise InputError(
            f'{source} has no sheet "{wanted}".{did_you_mean(wanted, titles)} '
            f"Its sheets: {', '.join(titles)}."
        )

    def merit(sheet: "ReadOnlyWorksheet") -> tuple[int, int]:
        sample = [cells for _, cells in islice(_records(sheet), SAMPLE_ROWS) if filled(cells)]
        start = named_header(sample, expect)
        return (start.score if start else 0), len(sample)

    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    if len(visible) == 1:
        return visible[0]
    merits = {sheet.title: merit(sheet) for sheet in visible}
    chosen = max(visible, key=lambda sheet: merits[sheet.title])
    best = merits[chosen.title][0]
    rivals = [title for title, (score, rows) in merits.items() if score == best and rows > 1]
    if len(rivals) > 1 and best:
        raise InputError(
            f"{source} has such a table on several sheets: {', '.join(rivals)}. "
            "Name one in data.sheet, or save each as a file of its own."
        )
    if len(rivals) > 1:
        logger.warning(
            '%s: reading the sheet "%s". data.sheet names another.', source, chosen.title
        )
    return chosen


def _records(sheet: "ReadOnlyWorksheet") -> Iterator[Record]:
    # Some programs record a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    rows = enumerate(sheet.iter_rows(), 1)
    while True:
        with warnings.catch_warnings(action="ignore"):
            block = list(islice(rows, SAMPLE_ROWS))
        if not block:
            return
        yield from ((number, [_shown(cell) for cell in cells]) for number, cells in block)


def _shown(cell: "ReadOnlyCell") -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value) and abs(value) < 1e21:
        # The format "000" shows 7 as 007.
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
        return str(int(value)).zfill(digits)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)
