"""How often each row occurred in traffic, and how long ago."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows

Array = NDArray[Any]

# Samples favour the newest arrival, since only its labels can show that traffic has changed.
ATTENTION_TO_EARLIER = 0.2


@dataclass(frozen=True)
class Traffic:
    """The arrays have an entry for each occurrence of a row.

    Attributes:
        size: the count of pool rows.
        rows: the row's number. From `size` on, these are the rows of `labeled`.
        ages: as `ages_of` gives them.
        is_live: false once the occurrence is retired.
        labeled: the given labeled rows that have turned up in traffic.
    """

    size: int
    rows: Array
    ages: Array
    is_live: Array
    labeled: Rows | None = None

    @classmethod
    def each_once(cls, size: int) -> "Traffic":
        return cls(size, np.arange(size), np.zeros(size), np.ones(size, bool))

    @cached_property
    def counts(self) -> Array:
        """For each row, its occurrences that are not retired."""
        return self.weights()

    @cached_property
    def span(self) -> int:
        """The count of arrivals, which is also the age of the first labeled file."""
        return int(self.ages.max(initial=0)) + 1

    @cached_property
    def last_seen(self) -> Array:
        """For each row, the age of its newest occurrence."""
        ages = np.full(len(self.counts), float(self.span))
        np.minimum.at(ages, self.rows, self.ages)
        return ages

    def traced(self, parents: Array) -> Array:
        """The positions of the candidates whose rows are not retired."""
        return np.flatnonzero(self.counts[parents])

    def weights(self, ageing: float = 0.0, earlier: float = 1.0) -> Array:
        """For each row, how much of recent traffic it is, where a new occurrence counts 1.

        An occurrence fades at the rate `ageing` over the whole span. One from before the newest
        arrival also has the factor `earlier`.
        """
        worth = np.exp(-ageing * self.ages / self.span) * np.where(self.ages < 1, 1, earlier)
        rows = self.size + (0 if self.labeled is None else len(self.labeled))
        return np.bincount(self.rows, self.is_live * worth, rows)


def ages_of(arrivals: Array, clock: Array) -> Array:
    """Each occurrence's age, counted in arrivals: under 1 in the newest, and so on.

    `arrivals` has the round that took it in, and `clock` its time or else that round again. Only
    the order of the times counts, so a stray date or a quiet month bends nothing.
    """
    later = len(clock) - np.searchsorted(np.sort(clock), clock, side="right")
    ends = np.cumsum([0, *np.unique(arrivals, return_counts=True)[1][::-1]])
    return np.asarray(np.interp(later, ends, np.arange(len(ends))))
