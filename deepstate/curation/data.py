"""The rows, labels and models that a round works on, wherever they are stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.features.space import Featurizer
from deepstate.curation.plugged import GuessCache
from deepstate.curation.traffic import ATTENTION_TO_EARLIER, Traffic
from deepstate.datasets.rows import Rows
from deepstate.datasets.task import ONE_CLASS, MultiLabel, Task
from deepstate.models.model import Model

ANSWER_COLUMNS = ["id", "labeler", "label", "round"]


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
class Trained:
    """A model, its number, and the label of each row that it learnt from, by the row's digest."""

    number: int
    model: Model
    labels: Mapping[str, str]

    @classmethod
    def on(cls, number: int, model: Model, table: pd.DataFrame) -> "Trained":
        """From a table of training rows, in which a guessed row has no `label`."""
        labeled = table.dropna(subset="label")
        return cls(number, model, dict(zip(labeled["digest"], labeled["label"], strict=True)))


@dataclass(frozen=True)
class Data:
    """Attributes:
    classes: every class that a label may have.
    labels: the label of each pool row that has one, by id.
    answers: what each person said of those rows, in `ANSWER_COLUMNS`.
    reviewed: the ids whose label a review has settled, whatever the answers say.
    held_out: the ids that were drawn at random to judge by, each with a weight that evens out
        its chance of being drawn. Nothing trains on them.
    handed_out: the ids of earlier rounds' batches. Some may be free again, as after a distrust.
    erased: the ids of pool rows whose content is gone.
    vectors: gives the teacher's featurizer, which may take time to set up.
    encoder: the folder of the sentence encoder behind that featurizer, if there is one.
    cache: what the user's own teacher has answered so far.
    occurrences: how often and when the rows occurred. By default each did once, just now.
    unknown: for the id of a labeled row, and whether it is of the pool, the classes that came
        after its label, and that the label so says nothing of.
    """

    split: Splits
    pool: Pool
    classes: list[str]
    labels: Mapping[str, str] = field(default_factory=dict)
    answers: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=ANSWER_COLUMNS))
    reviewed: Set[str] = frozenset()
    held_out: Mapping[str, float] = field(default_factory=dict)
    handed_out: Set[str] = frozenset()
    erased: Set[str] = frozenset()
    vectors: Callable[[], Featurizer | None] = lambda: None
    encoder: Path | None = None
    cache: GuessCache = field(default_factory=GuessCache)
    occurrences: Traffic | None = None
    task: Task = ONE_CLASS
    unknown: Callable[[str, bool], Sequence[str]] = lambda row, is_traffic: ()

    @property
    def multi_label(self) -> MultiLabel:
        assert isinstance(self.task, MultiLabel)
        return self.task

    def is_unknown(
        self, ids: Iterable[str], is_traffic: Iterable[bool], classes: list[str]
    ) -> NDArray[np.bool_]:
        """(rows, classes), true where a row's label says nothing of the class."""
        unknown = map(self.unknown, ids, is_traffic)
        return self.task.marks(map(self.task.label_of, unknown), classes)

    @cached_property
    def traffic(self) -> Traffic:
        return self.occurrences or Traffic.each_once(len(self.pool.ids))

    @cached_property
    def counts(self) -> NDArray[np.float64]:
        """For each pool row, how often it occurs. A retired one has 0."""
        return self.traffic.counts[: self.traffic.size]

    @cached_property
    def priorities(self) -> NDArray[np.float64]:
        """For each pool row, its claim to be among those that the teacher looks at."""
        return self.traffic.weights(earlier=ATTENTION_TO_EARLIER)[: self.traffic.size]

    @cached_property
    def lots(self) -> NDArray[np.float64]:
        """The teacher sees the rows with the lowest (priority sampling, Duffield et al. 2007)."""
        with np.errstate(divide="ignore"):
            return stable_random(self.pool.ids) / self.priorities

    @cached_property
    def pool_labels(self) -> "pd.Series[str]":
        """For each pool row, its label; missing where it has none."""
        return self.pool.ids.map(pd.Series(self.labels, dtype="str")).astype("str")

    @cached_property
    def is_held_out(self) -> NDArray[np.bool_]:
        return self.pool.ids.isin(list(self.held_out)).to_numpy()

    @cached_property
    def may_be_drawn(self) -> NDArray[np.bool_]:
        """A row that was handed out before is no longer a random one, and may have been learnt."""
        return ~self.pool.ids.isin(self.handed_out).to_numpy()

    @cached_property
    def trainable(self) -> NDArray[np.intp]:
        """The numbers of the labeled pool rows that may be trained on."""
        return np.flatnonzero(self.pool_labels.notna().to_numpy() & ~self.is_held_out)

    def rows(self, numbers: NDArray[Any]) -> Rows:
        """These pool rows, each with its label if it has one."""
        if not len(numbers):
            return self.split("train").take([])
        labels = self.pool_labels.iloc[numbers].reset_index(drop=True)
        return self.pool.take(self.pool.originals[numbers]).assign(label=labels)


def stable_random(keys: "pd.Series[str]") -> NDArray[np.float64]:
    """For each key, a number from 0 to 1 that looks random and is the same in every round."""
    return np.asarray(pd.util.hash_array(keys.to_numpy(object), categorize=False) / 2.0**64)
