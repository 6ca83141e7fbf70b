"""The rows and labels that a round works on, wherever they are stored."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.features.space import Featurizer
from deepstate.datasets.rows import Rows


class Splits(Protocol):
    def __call__(self, name: str, *, variants: bool = False) -> Rows:
        """The train, validation or test rows; with `variants`, then each of their variants.

        So row i is, or comes from, row i modulo the size of the split.
        """


class Pool(Protocol):
    """Pool rows are numbered from 0. Candidates are they and their variants."""

    @property
    def ids(self) -> "pd.Series[str]":
        """The id of each pool row."""

    @property
    def parents(self) -> NDArray[np.int64]:
        """For each candidate, the number of the pool row that it is or comes from."""

    @property
    def originals(self) -> NDArray[np.intp]:
        """For each pool row, its position among the candidates."""

    def take(self, candidates: NDArray[Any]) -> Rows:
        """One or more candidates, in this order."""


@dataclass(frozen=True)
class Data:
    """Attributes:
    classes: every class that a label may have.
    labels: what people have answered, by the id of the pool row.
    held: the ids that were drawn at random to judge by, each with a weight that evens out
        its odds of being drawn. Nothing trains on them.
    erased: the ids of pool rows whose content is gone.
    vectors: gives the teacher's featurizer, which may take time to set up.
    """

    split: Splits
    pool: Pool
    classes: list[str]
    labels: Mapping[str, str] = field(default_factory=dict)
    held: Mapping[str, float] = field(default_factory=dict)
    erased: Set[str] = frozenset()
    vectors: Callable[[], Featurizer | None] = lambda: None

    @cached_property
    def answers(self) -> "pd.Series[str]":
        """For each pool row, its label; missing where it has none."""
        return self.pool.ids.map(pd.Series(self.labels, dtype="str")).astype("str")

    @cached_property
    def is_held(self) -> NDArray[np.bool_]:
        return self.pool.ids.isin(list(self.held)).to_numpy()

    @cached_property
    def bought(self) -> NDArray[np.intp]:
        """The numbers of the labeled pool rows that may be trained on."""
        return np.flatnonzero(self.answers.notna().to_numpy() & ~self.is_held)

    def rows(self, numbers: NDArray[Any]) -> Rows:
        """These pool rows, each with its label if it has one."""
        if not len(numbers):
            return self.split("train").take([])
        labels = self.answers.iloc[numbers].reset_index(drop=True)
        return self.pool.take(self.pool.originals[numbers]).assign(label=labels)
