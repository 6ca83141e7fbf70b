"""What a strategy is given, and what it gives back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.selection.options import Aim
from deepstate.selection.traces import Traces, concat_traces

Indices = NDArray[np.int64]
Scores = NDArray[np.float64]
# Yields, batch by batch, hidden states (rows, steps, units) with real steps first, and lengths.
Hidden = Callable[[], Iterator[tuple[NDArray[Any], NDArray[Any]]]]


@dataclass(frozen=True)
class Candidates:
    """The rows to choose from. Positions count through all shards.

    Attributes:
        shards: may load a shard each time it is indexed; only one is held at a time.
        parents: (rows,). Rows with the same number cost one label, so at most one is picked.
        eligible: (rows,), false for rows that must not be picked.
        hidden: the candidates' hidden states, for the coverage strategies.
        training_hidden: those of training rows, for `bscov-ctm` and `btcov-ctm`.
    """

    shards: Sequence[Traces]
    parents: NDArray[np.integer[Any]] | None = None
    eligible: NDArray[np.bool_] | None = None
    hidden: Hidden | None = None
    training_hidden: Hidden | None = None

    def __iter__(self) -> Iterator[Traces]:
        shards = (self.shards[number] for number in range(len(self.shards)))
        return (shard for shard in shards if len(shard))

    def scores(self, score: Callable[[Traces], NDArray[Any]]) -> Scores:
        """(rows,), from a function that scores one shard."""
        return np.concatenate([np.empty(0), *map(score, self)])

    def pieces(self, rows: Indices) -> Iterator[tuple[Indices, Traces]]:
        """The traces of `rows`, a shard at a time, each with its places in `rows`."""
        places = np.argsort(rows, kind="stable")
        ascending, start, done = rows[places], 0, 0
        for shard in self:
            stop = int(np.searchsorted(ascending, start + len(shard)))
            if stop > done:
                yield places[done:stop], shard.take(ascending[done:stop] - start)
            if stop == len(rows):
                return
            start, done = start + len(shard), stop

    def take(self, rows: Indices) -> Traces:
        """The traces of one or more rows, in the order given."""
        places, parts = zip(*self.pieces(rows), strict=True)
        return concat_traces(parts).take(np.argsort(np.concatenate(places)))

    @cached_property
    def count(self) -> int:
        """The count of rows, eligible or not."""
        known = self.parents if self.eligible is None else self.eligible
        return sum(map(len, self)) if known is None else len(known)

    def sample(self, count: int, rng: np.random.Generator) -> Traces:
        """The traces of up to `count` eligible rows, drawn at random."""
        rows = np.arange(self.count) if self.eligible is None else np.flatnonzero(self.eligible)
        return self.take(np.sort(rng.choice(rows, min(count, len(rows)), replace=False)))

    def allowed(self, order: Indices) -> Indices:
        """Places in `order` of the rows that are eligible and come first of their parent."""
        places = np.arange(len(order))
        if self.eligible is not None:
            places = places[self.eligible[order]]
        if self.parents is not None:
            places = places[np.sort(np.unique(self.parents[order[places]], return_index=True)[1])]
        return places

    def best(self, scores: Scores, count: int) -> Indices:
        """The allowed rows of highest score, ties by position."""
        order = np.argsort(-scores, kind="stable")
        return order[self.allowed(order)[:count]]


@dataclass(frozen=True)
class Labeled:
    """Labeled rows that the model did not train on, with their variants.

    Attributes:
        labels: (rows,), each row's class as a column of the model's output. Any other number
            is a class that the model does not know.
        parents: (rows,). A row and its variants, which come after it, share a number and a fold.
        fits: what has been learnt from these rows, by seed, so that it is learnt only once.
    """

    traces: Traces
    labels: NDArray[np.integer[Any]]
    parents: NDArray[np.integer[Any]]
    fits: dict[int, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def wrong(self) -> NDArray[np.bool_]:
        return np.asarray(self.traces.probabilities.argmax(axis=1) != self.labels)

    def take(self, rows: NDArray[Any]) -> "Labeled":
        return Labeled(self.traces.take(rows), self.labels[rows], self.parents[rows])


def copies_for(labels: int) -> int:
    """How many variants of each labeled row to learn from. They are free, so few rows get more."""
    return min(max(6000 // max(labels, 1), 1), 4)


def with_variants(
    copies: Sequence[Traces], labels: NDArray[np.integer[Any]], parents: Indices | None = None
) -> Labeled:
    """From the traces of labeled rows, followed by those of whole augmented copies of them."""
    parents = np.arange(len(labels)) if parents is None else parents
    count = len(copies)
    return Labeled(concat_traces(copies), np.tile(labels, count), np.tile(parents, count))


@dataclass(frozen=True)
class Advice:
    """What a teacher makes of some of the pool's rows.

    Attributes:
        rows: (advised,), their positions among the candidates.
        probabilities: (advised, classes), with the model's classes first.
        class_weights: (classes,), how much a row of each class counts.
        covariance: for places in `rows`, how far what is unknown of one holds for another.
        counts: (advised,), how much traffic each row is.
        doubts: (advised, classes), where a row has any number of classes: from 0 to a half, how
            near each lies to its cut.
    """

    rows: Indices
    probabilities: NDArray[Any]
    class_weights: NDArray[Any]
    covariance: Callable[[Indices], NDArray[np.float32]]
    counts: NDArray[Any] | float = 1.0
    doubts: NDArray[Any] | None = None


@dataclass(frozen=True)
class Request:
    """One call for `budget` rows. `confidence`, `similarity` and `weighted` are the paper's."""

    candidates: Candidates
    budget: int
    aim: Aim = "find_errors"
    labeled: Labeled | None = None
    seed: int = 0
    confidence: float = 0.5
    similarity: float = 0.5
    weighted: bool = True
    advice: Advice | None = None
    multi_label: bool = False


@dataclass(frozen=True)
class Picks:
    """A strategy's answer.

    Attributes:
        indices: (picked,), allowed rows, best first.
        scores: (picked,), never rising.
        strategy: the name of the strategy that really picked.
        explanation: a sentence or two on how it picked.
        phrases: for each row, what its score means, such as "changing rate 0.42".
    """

    indices: Indices
    scores: Scores
    strategy: str
    explanation: str
    phrases: list[str]


Strategy = Callable[[Request], Picks]


def highest(
    request: Request, scores: Scores, strategy: str, explanation: str, phrase: str
) -> Picks:
    """Pick by one score a candidate. `phrase` is a format for a score, such as "entropy {:.2f}"."""
    rows = request.candidates.best(scores, request.budget)
    phrases = [phrase.format(score) for score in scores[rows].tolist()]
    return Picks(rows, scores[rows], strategy, explanation, phrases)
