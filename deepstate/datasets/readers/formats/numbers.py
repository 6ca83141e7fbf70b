"""Numbers and times from a table's cells, in whichever way its locale writes them."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepstate.errors import InputError

Lines = Sequence[int] | NDArray[Any]

_PLAIN = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SPACES = r"[\s\x{a0}\x{202f}\x{2009}'\x{2019}]|^\+"
_NEGATIVE = r"^(?:\x{2212}(.*)|\((.*)\)|(.*)-)$"
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")
_LOOSE = re.compile(r"\s*[-+(\u2212]?(\d[\d.,'\u2019\s]*|[.,]\d+)([eE][-+]?\d+)?[-)]?\s*")
_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "inf", "-inf"))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether a column is of numbers, allowing for bad cells."""
    given = [cell for cell in cells if cell.strip().casefold() not in _MISSING]
    return bool(given) and sum(bool(_LOOSE.fullmatch(c)) for c in given) > len(given) / 2


def is_word(cell: str) -> bool:
    """Neither a number nor a sign for a missing one."""
    return cell.strip().casefold() not in _MISSING and not _LOOSE.fullmatch(cell)


class Numbers:
    """Reads one file's numbers, and keeps to the decimal mark under which more are numbers."""

    def __init__(self, source: str, decimal: str | None) -> None:
        self._source, self.decimal = source, decimal

    def read(self, cells: Any, lines: Lines) -> NDArray[np.float64]:
        """`cells` has as many for each line, line after line. What is no number becomes NaN."""
        texts = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.large_string())
        if self.decimal != ",":
            try:
                return np.asarray(texts.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), _SPACES, "")
        texts = pc.replace_substring_regex(texts, _NEGATIVE, r"-\1\2\3")
        if self.decimal:
            return _parsed(texts, self.decimal)
        point, comma = _parsed(texts, "."), _parsed(texts, ",")
        if lead := int(np.isnan(comma).sum() - np.isnan(point).sum()):
            self.decimal = "." if lead > 0 else ","
        elif (unclear := pc.index(pc.match_substring_regex(texts, r"\d,\d"), True).as_py()) >= 0:
            raise InputError(
                f"{self._source}, line {lines[unclear * len(lines) // len(texts)]}: "
                f'"{texts[unclear]}" may have a decimal comma or a thousands separator. '
                'Set data.decimal to "," or ".".'
            )
        return comma if lead < 0 else point


def _parsed(texts: Any, decimal: str) -> NDArray[np.float64]:
    group = "," if decimal == "." else "."
    grouped = rf"^-?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{decimal}]\d*)?$"
    stray = pc.and_not(pc.match_substring(texts, group), pc.match_substring_regex(texts, grouped))
    texts = pc.replace_substring(pc.replace_substring(texts, group, ""), decimal, ".")
    good = pc.and_not(pc.match_substring_regex(texts, _PLAIN), stray)
    return np.asarray(pc.if_else(good, texts, "nan").cast(pa.float64()))


def time_readings(
    texts: Any, lines: Lines, numbers: Numbers, time_format: str | None
) -> Iterator[NDArray[Any]]:
    """Each way to read a column of times, as numbers that sort; NaN where a cell is no time.

    Dates such as 01/02/2024 have two readings, unless some cell of the column rules one out.
    """
    if time_format is None and holds_numbers(texts[:200].to_pylist()):
        try:
            # Nanoseconds since 1970 have more digits than a float holds.
            whole = np.asarray(texts.cast(pa.int64()))
            yield (whole - whole.min()).astype(np.float64)
            return
        except pa.ArrowInvalid:
            pass
        if not re.search(r"\d\.\d\d?\.\d", texts[0].as_py()):
            yield numbers.read(texts, lines)
            return
    codes, distinct = pd.factorize(pd.Series(texts, dtype="str").str.strip())
    fractions = distinct.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    readings = list(_date_readings(distinct if time_format else fractions, time_format))
    fewest = min(int(reading.isna().sum()) for reading in readings)
    for reading in readings:
        if reading.isna().sum() == fewest:
            yield np.asarray((reading - reading.min()).total_seconds(), np.float64)[codes]


def _date_readings(texts: Any, time_format: str | None) -> Iterator[Any]:
    def dates(values: Any, form: str) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return pd.to_datetime(values, format=form, errors="coerce", utc=True)

    if time_format:
        try:
            yield dates(texts, time_format)
        except ValueError as error:
            raise InputError(f"data.time_format: {error}.") from None
        return
    if texts.str.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d+)?").mean() > 0.5:
        yield pd.to_timedelta(
            texts.str.replace(r"^(\d+:\d\d(\.\d+)?)$", r"0:\1", regex=True), errors="coerce"
        )
        return
    three = r"^(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b"
    if texts.str.match(three).mean() <= 0.5:
        iso = dates(texts, "ISO8601")
        yield dates(texts, "mixed") if iso.isna().any() else iso
        return
    full = texts.str.replace(r"^(\d\d?[./-]\d\d?[./-])(\d\d)\b", r"\g<1>20\2", regex=True)
    # Dates with points are day first wherever they are used.
    dotted = texts.str.match(r"\d\d?\.").mean() > 0.5
    for order in (r"\3-\2-\1",) if dotted else (r"\3-\2-\1", r"\3-\1-\2"):
        ordered = full.str.replace(three, order, regex=True)
        possible = dates(ordered.str.extract(r"^(\d+-\d+-\d+)", expand=False), "%Y-%m-%d").notna()
        iso = dates(ordered, "ISO8601")
        yield (dates(ordered, "mixed") if iso[possible].isna().any() else iso).where(possible)
