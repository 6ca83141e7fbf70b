"""Means with their intervals, and tables of them."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from deepstate._files import write_text


def interval(values: ArrayLike) -> tuple[float, float]:
    """The mean, and half the width of its 95% interval by Student's t. NaN is left out."""
    known = np.asarray(values, dtype=np.float64)
    known = known[~np.isnan(known)]
    if len(known) < 2:
        return (float(known[0]) if len(known) else np.nan), np.nan
    return float(known.mean()), float(stats.t.ppf(0.975, len(known) - 1) * stats.sem(known))


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, float_format="%.5g", lineterminator="\n"))
