"""Figures with their intervals, and tables in Markdown."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from deepstate.benchmark.summary import interval


def figure(value: float, digits: int = 3, *, signed: bool = False) -> str:
    if np.isnan(value):
        return "-"
    return f"{round(value, digits) + 0.0:{'+' if signed else ''}.{digits}f}"


def with_interval(values: ArrayLike, digits: int = 3, *, signed: bool = False) -> str:
    mean, half = interval(values)
    return figure(mean, digits, signed=signed) + ("" if np.isnan(half) else f" ± {half:.{digits}f}")


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def matching_budget(budgets: ArrayLike, gains: ArrayLike, goal: float) -> float:
    """The first budget at which `gains` reach `goal`, by straight lines between the budgets that
    were tried, which ascend. NaN if none does; the smallest one if that already does."""
    tried, reached = np.asarray(budgets, dtype=np.float64), np.asarray(gains, dtype=np.float64)
    enough = np.flatnonzero(reached >= goal)
    if not len(enough):
        return np.nan
    span = slice(max(enough[0] - 1, 0), enough[0] + 1)
    return float(np.interp(goal, reached[span], tried[span]))
