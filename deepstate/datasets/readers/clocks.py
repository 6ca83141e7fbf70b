"""Clocks and counters among a table's numbers. As a channel, one tells a model when, not what."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.readers.names import words

Values = NDArray[np.float64]

_CLOCK_WORD = re.compile(
    r".*(time|stamp|epoch|elapsed|clock|milli|micros|nano|unix|counter).*"
    r"|t|ts|[mnu]s|secs?|seconds?|minutes?|hours?|day|date|month|year|utc"
    r"|ticks?|step|frame|seq|sequence|samples?|packet|idx"
)
_AXIS = re.compile(r"(?i).{0,2}[xyz]|v|val(ue)?|ch(annel)?_?\d+")
# Seconds since 1970 are above this, and hardly any measurement is.
_EPOCH = 9e8


def as_values(cells: Sequence[str]) -> Values:
    """The numbers among these cells, roughly."""
    plain = (cell.replace(",", ".") for cell in cells)
    return np.array([float(cell) for cell in plain if re.fullmatch(r"-?\d*\.?\d+(e\+?\d+)?", cell)])


def is_clock(name: str, series: Sequence[Values]) -> bool:
    """Whether a column runs one way, and has the name or the size of a time."""
    values, changes = np.concatenate(series), _changes(series)
    if not len(changes) or not values.any():
        return False
    one_way = min((changes < 0).mean(), (changes > 0).mean()) <= 0.1
    named = any(map(_CLOCK_WORD.fullmatch, words(name)))
    return bool(one_way and (named or np.median(values) > _EPOCH))


def rises_steadily(name: str, series: Sequence[Values]) -> bool:
    """Whether a column goes up in even steps, as a clock of an unfamiliar name would."""
    changes = _changes(series)
    if len(changes) < 12 or _AXIS.fullmatch(name) or (usual := np.median(changes)) <= 0:
        return False
    return bool((np.abs(changes - usual) < usual / 4).mean() > 0.8)


def is_code(series: Sequence[Values]) -> bool:
    """Whether a column has whole numbers that seldom change, as a person's number does."""
    changes = _changes(series)
    whole = not (np.concatenate(series) % 1).any()
    return bool(whole and len(changes) >= 12 and (changes == 0).mean() > 0.8)


def _changes(series: Sequence[Values]) -> Values:
    return np.concatenate([np.diff(values) for values in series])
