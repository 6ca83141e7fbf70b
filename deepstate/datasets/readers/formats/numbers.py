"""Numbers and times from a table's cells, in whichever way its locale writes them."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepstate.datasets.dialects import Dialect
from deepstate.datasets.options import DataOptions
from deepstate.errors import InputError

Lines = Sequence[int] | NDArray[np.int64]

_PLAIN = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SPACES = r"[\s\x{a0}\x{202f}\x{2009}'\x{2019}]|^\+"
_NEGATIVE = r"^(?:\x{2212}(.*)|\((.*)\)|(.*)-)$"
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")
_LOOSE = re.compile(r"\s*[-+(\u2212]?(\d[\d.,'\u2019\s]*|[.,]\d+)([eE][-+]?\d+)?[-)]?\s*")
_DAY_AND_MONTH = r"^(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b"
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


def is_whole(cell: str) -> bool:
    try:
        return float(cell).is_integer()
    except ValueError:
        return False


class Numbers:
    """Reads one file's numbers and times.

    The decimal mark is the setting's, or the first that the file shows, or else the source's.
    """

    def __init__(self, source: str, options: DataOptions, dialect: Dialect) -> None:
        self._source, self._options, self._dialect = source, options, dialect
        self.decimal: str | None = options.decimal

    def read(self, cells: Sequence[str] | pa.Array, lines: Lines) -> NDArray[np.float64]:
        """`cells` has as many for each line, line after line. What is no number becomes NaN."""
        texts = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.large_string())
        if (self.decimal or self._dialect.decimal) != "," or not len(texts):
            with suppress(pa.ArrowInvalid):
                numbers = np.asarray(texts.cast(pa.float64()))
                if not self.decimal and _having(texts, r"\.").any():
                    self._settle(".")
                return numbers
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), _SPACES, "")
        texts = pc.replace_substring_regex(texts, _NEGATIVE, r"-\1\2\3")
        if self._options.decimal:
            return _parsed(texts, self._options.decimal)
        numbers_by = {mark: _parsed(texts, mark) for mark in ".,"}
        lead = np.isnan(numbers_by[","]).sum() - np.isnan(numbers_by["."]).sum()
        shown = "." if lead > 0 else "," if lead < 0 else None
        mark = self.decimal or shown or self._dialect.decimal or "."
        self._check_thousands(texts, lines, mark, proven=mark == shown)
        if _having(texts, r"\d[.,]\d").any():
            self._settle(mark)
        return numbers_by[mark]

    def _settle(self, mark: str) -> None:
        self.decimal = mark
        self._dialect.decimal = self._dialect.decimal or mark

    def _check_thousands(self, texts: pa.Array, lines: Lines, mark: str, *, proven: bool) -> None:
        """Refuse "9,362" among "2.241", unless something shows that it is nine thousand.

        "1,200.5" shows it, and so does a column of whole numbers beside one of fractions.
        """
        group = "," if mark == "." else "."
        if self._dialect.thousands and mark == self._dialect.decimal:
            return
        unclear = _having(texts, rf"^-?[1-9]\d{{0,2}}[{group}]\d{{3}}$").reshape(len(lines), -1)
        fractional = _having(texts, f"[{mark}]").reshape(len(lines), -1).any(axis=0)
        apart = proven and unclear.any() and not (unclear & fractional).any()
        if apart or _having(texts, rf"\d[{group}]\d{{3}}[.,]\d").any():
            self._dialect.thousands = True
        elif unclear.any():
            at = int(unclear.argmax())
            raise InputError(
                f'{self._source}, line {lines[at // unclear.shape[1]]}: "{texts[at]}" may have a '
                "decimal mark or a thousands separator. Write all numbers alike, or set "
                'data.decimal to "," or ".".'
            )

    def times(self, texts: pa.Array, lines: Lines) -> list[NDArray[np.float64]]:
        """Each way to read a column of times, as numbers that sort; NaN where a cell is no time.

        Dates such as 01/02/2024 have two, unless this file or an earlier one rules one out.
        """
        time_format = self._options.time_format
        if time_format is None and holds_numbers(texts[:200].to_pylist()):
            with suppress(pa.ArrowInvalid):
                # Nanoseconds since 1970 have more digits than a float holds.
                whole = np.asarray(texts.cast(pa.int64()))
                return [(whole - whole.min()).astype(np.float64)]
            if not re.search(r"\d\.\d\d?\.\d", texts[0].as_py()):
                return [self.read(texts, lines)]
        codes, distinct = pd.factorize(pd.Series(texts, dtype="str").str.strip())
        ways = read_dates(distinct, time_format)
        if len(ways) == 2:
            ways = self._by_order_of_dates(*ways)
        return [np.asarray((way - way.min()) / pd.Timedelta(seconds=1))[codes] for way in ways]

    def _by_order_of_dates(
        self, day_first: pd.DatetimeIndex, month_first: pd.DatetimeIndex
    ) -> list[pd.DatetimeIndex]:
        if lead := np.sum(month_first.isna()) - np.sum(day_first.isna()):
            self._dialect.day_first = bool(lead > 0)
        if self._dialect.day_first is None:
            return [day_first, month_first]
        return [day_first if self._dialect.day_first else month_first]


def _having(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def _parsed(texts: pa.Array, decimal: str) -> NDArray[np.float64]:
    group = "," if decimal == "." else "."
    grouped = rf"^-?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{decimal}]\d*)?$"
    stray = pc.and_not(pc.match_substring(texts, group), pc.match_substring_regex(texts, grouped))
    texts = pc.replace_substring(pc.replace_substring(texts, group, ""), decimal, ".")
    good = pc.and_not(pc.match_substring_regex(texts, _PLAIN), stray)
    return np.asarray(pc.if_else(good, texts, "nan").cast(pa.float64()))


def read_dates(texts: "pd.Index[str]", time_format: str | None) -> list[pd.DatetimeIndex]:
    """One way to read them, or two: with the day first, and with the month first.

    Dates are in UTC. Bare clock times have no zone.
    """
    if time_format:
        try:
            return [_in_format(texts, time_format)]
        except ValueError as error:
            raise InputError(f"data.time_format: {error}.") from None
    texts = texts.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    if texts.str.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d+)?").mean() > 0.5:
        with_hours = texts.str.replace(r"^(\d+:\d\d(\.\d+)?)$", r"0:\1", regex=True)
        return [pd.to_timedelta(with_hours, errors="coerce") + pd.Timestamp(0)]
    if texts.str.match(_DAY_AND_MONTH).mean() <= 0.5:
        iso = _in_format(texts, "ISO8601")
        return [_in_format(texts, "mixed") if iso.isna().any() else iso]
    full = texts.str.replace(r"^(\d\d?[./-]\d\d?[./-])(\d\d)\b", r"\g<1>20\2", regex=True)
    # Dates with points are day first wherever they are used.
    dotted = texts.str.match(r"\d\d?\.").mean() > 0.5
    ways: list[pd.DatetimeIndex] = []
    for order in (r"\3-\2-\1",) if dotted else (r"\3-\2-\1", r"\3-\1-\2"):
        ordered = full.str.replace(_DAY_AND_MONTH, order, regex=True)
        days = ordered.str.extract(r"^(\d+-\d+-\d+)", expand=False)
        possible, iso = _in_format(days, "%Y-%m-%d").notna(), _in_format(ordered, "ISO8601")
        times = _in_format(ordered, "mixed") if iso[possible].isna().any() else iso
        ways.append(pd.DatetimeIndex(times.where(possible)))
    return ways


def _in_format(texts: "pd.Index[str]", form: str) -> pd.DatetimeIndex:
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(texts, format=form, errors="coerce", utc=True)
