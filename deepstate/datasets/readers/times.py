"""When rows occurred, from the cells of a column of times."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.readers.formats.numbers import read_dates

# Smaller numbers are steps or durations. From here on they count from 1970, in some unit.
_LEAST_SECONDS = 3e8
_DATE = r"\d{4}|\d\d?[./-]\d\d?[./-]\d\d"
_EPOCH = pd.Timestamp(0, tz="UTC")


def seconds_of(
    cells: "pd.Series[str]", time_format: str | None, near: float
) -> NDArray[np.float64]:
    """Seconds since 1970; NaN where a cell has no date.

    Where dates such as 01/02/2024 can be read both ways, that holds which ends closer to `near`.
    """
    codes, texts = pd.factorize(cells.fillna(""))
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float)
    is_date = np.isnan(numbers) & texts.str.contains(_DATE)
    is_date |= texts.str.fullmatch(r"(19|20)\d{6}(\d{6})?") | bool(time_format)
    numbers = np.where(np.isfinite(numbers) & (numbers >= _LEAST_SECONDS), numbers, np.nan)
    seconds = numbers / 1000 ** (np.log10(numbers / _LEAST_SECONDS) // 3)
    if is_date.any():
        ways = [way for way in read_dates(texts[is_date], time_format) if way.tz is not None]
        found = [pd.Series(way - _EPOCH).dt.total_seconds() for way in ways]
        found.sort(key=lambda way: (way.isna().sum(), abs(way.max() - near)))
        seconds[is_date] = found[0].fillna(pd.Series(seconds[is_date])) if found else np.nan
    return np.asarray(seconds[codes])
