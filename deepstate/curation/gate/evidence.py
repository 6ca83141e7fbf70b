"""Two models on rows that neither trained on, and what that says of the gain.

The whole difference between two models lies in the rows on which they disagree (Sawade et al.
2012). On such a row, the log-odds that the new model is the right one are taken to be

    lead + slope * (the log-odds that the earlier teacher gives it)

People's labels fit `lead` and `slope`, so guesses that do not foretell the labels lose their say.
The fit then stands in for the labels that the other rows lack. The interval comes from the weighted
likelihood bootstrap (Newton and Raftery 1994), with a prior that is drawn anew for each resample.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from deepstate.curation.metrics import score
from deepstate.curation.options import MetricOptions

Array = NDArray[Any]

NO_LABEL = -1
_RESAMPLES = 400
# Means and spreads of the prior. The earlier teacher knows nothing of the new labels and has taught
# the old model, so it leans that way, which the mean lead makes up for if the labels are right.
_LEAD, _SLOPE = (1.5, 0.7), (0.8, 0.15)
_LEAD_WITH_NO_GUESSES = (0.0, 1.0)
_LEADS, _SLOPES = (
    axis.ravel() for axis in np.meshgrid(np.linspace(-5, 5, 101), np.linspace(0, 1.2, 13))
)
# The prior share of disagreements on which one of the two is right, and its worth in labels.
_EITHER_RIGHT, _WORTH_OF_PRIOR = 0.8, 4
_FEWEST_TO_COMPARE, _CONTRADICTION = 5, 0.5
# A class is emptied if it loses this share of its rows, so many, and this share of all rows.
_EMPTIED, _FEWEST_MOVED, _LEAST_MOVED = 0.6, 4, 0.03
# Guesses between rare classes are faint, so any lean counts that is more than no opinion.
_GUESS_AGAINST = -0.05


class Tally(NamedTuple):
    """Weighted counts by class. `hits` and `guessed` have a line for the old and the new model."""

    true: Array
    hits: Array
    guessed: Array

    def with_unseen(self, row_weight: float, rng: np.random.Generator) -> "Tally":
        """With about half a row that only one model has right, for each, as in Jeffreys's prior.

        A resample has only what was seen, so without these a single label would look sure.
        """
        own = np.zeros(self.hits.shape)
        own[[0, 1], rng.integers(len(self.true), size=2)] = rng.gamma(0.5, row_weight, 2)
        missed = np.roll(own[::-1], 1, axis=1)
        return Tally(self.true + own.sum(axis=0), self.hits + own, self.guessed + own + missed)

    def gain(self, classes: list[str], metric: MetricOptions) -> float:
        old, new = (
            score(self.hits[n], self.true, self.guessed[n], classes, metric) for n in (0, 1)
        )
        return new - old


@dataclass(frozen=True)
class Evidence:
    """Each array has one entry a row.

    Attributes:
        before, after: the class numbers that the old and the new model give.
        labels: the class numbers that people gave, or `NO_LABEL`.
        trust: how much the row's label counts, from 0 to 1.
        weights: how much traffic the row stands for; 0 if it was not drawn at random.
        guesses: the earlier teacher's log-odds of `after` against `before`. None with no teacher.
        is_counted: marks the rows that stand for their own repeats, which no resample changes.
        is_of_batch: marks the labels that were given with the batch that the new model learnt last.
        care, usual_care: how many of that batch's answers seem right, and of the earlier ones.
    """

    classes: list[str]
    before: Array
    after: Array
    labels: Array
    trust: Array
    weights: Array
    guesses: Array | None = None
    is_counted: NDArray[np.bool_] | bool = False
    is_of_batch: NDArray[np.bool_] | bool = False
    care: float = 1.0
    usual_care: float = 1.0

    @property
    def mended(self) -> NDArray[np.bool_]:
        return np.asarray((self.after == self.labels) & (self.before != self.labels))

    @property
    def broken(self) -> NDArray[np.bool_]:
        return np.asarray((self.before == self.labels) & (self.after != self.labels))

    @property
    def is_contradicted(self) -> bool:
        """Whether, where both models agree, the batch says far more often that both are wrong."""
        counts = self.trust * self.weights.clip(max=1) * (self.before == self.after)
        sides = counts * self.is_of_batch, counts * np.logical_not(self.is_of_batch)
        if min(side.sum() for side in sides) < _FEWEST_TO_COMPARE:
            return False
        own, others = (np.average(self.labels == self.before, weights=side) for side in sides)
        return bool(own < others - _CONTRADICTION)

    @property
    def empties_a_class(self) -> bool:
        """Whether the new model takes most rows from a class, against the earlier teacher.

        That is what a batch teaches in which people gave one class the name of another.
        """
        if self.guesses is None:
            return False
        classes, is_held = self._as_served()
        is_held &= self.labels == NO_LABEL
        is_moved = is_held & (self.before != self.after) & (self.guesses < _GUESS_AGAINST)
        held, lost = (np.bincount(classes, own) for own in (is_held, is_moved))
        least = max(_LEAST_MOVED * is_held.sum(), _FEWEST_MOVED)
        return bool(np.any(lost >= np.maximum(_EMPTIED * held, least)))

    def labels_alone(self) -> "Evidence":
        return replace(self, guesses=None)

    def without_batch(self) -> "Evidence":
        return replace(self, labels=np.where(self.is_of_batch, NO_LABEL, self.labels))

    def gains(self, metric: MetricOptions, seed: int) -> NDArray[np.float64]:
        """The new model's gain on traffic in each resample; 0 where no row bears on the metric."""
        rng, gains = np.random.default_rng(seed), []
        resamples = np.where(self.is_counted, 1, self._resamples(rng, _RESAMPLES))
        guesses = np.zeros(len(self.labels)) if self.guesses is None else self.guesses
        drawn = self.weights * np.logical_not(self.is_counted)
        row_weight = drawn @ drawn / drawn.sum() if drawn.any() else 0
        for resample, lead, slope in zip(
            resamples, *self._fit(resamples, guesses, rng), strict=True
        ):
            tally = self._tally(metric, resample, expit(lead + slope * guesses))
            gains.append(tally.with_unseen(row_weight, rng).gain(self.classes, metric))
        return np.nan_to_num(gains)

    def _as_served(self) -> tuple[Array, Array]:
        """Each entry's class, and whether the old model gives it."""
        return self.before, np.ones(len(self.before), bool)

    def _resamples(self, rng: np.random.Generator, count: int) -> Array:
        return rng.exponential(size=(count, len(self.labels)))

    def _fit(self, resamples: Array, guesses: Array, rng: np.random.Generator) -> list[Array]:
        """The likeliest lead and slope of each resample."""
        telling = self.mended | self.broken
        logits = _LEADS[:, None] + _SLOPES[:, None] * guesses[telling]
        by_row = log_expit(np.where(self.mended[telling], logits, -logits))
        fit = by_row @ (resamples * self.trust)[:, telling].T
        lead = (
            _LEAD_WITH_NO_GUESSES if self.guesses is None else (_LEAD[0] * self.care**2, _LEAD[1])
        )
        for values, (mean, spread) in ((_LEADS, lead), (_SLOPES, _SLOPE)):
            fit -= np.square((values[:, None] - rng.normal(mean, spread, _RESAMPLES)) / spread) / 2
        best = fit.argmax(axis=0)
        return [_LEADS[best], _SLOPES[best]]

    def _tally(self, metric: MetricOptions, resample: Array, chances: Array) -> Tally:
        """`chances` are those of the new model being right, where one of the two is."""
        weights, trust = resample * self.weights, resample * self.trust
        labeled, differ = self.labels != NO_LABEL, self.before != self.after
        either = (trust[self.mended | self.broken].sum() + _EITHER_RIGHT * _WORTH_OF_PRIOR) / (
            trust[labeled & differ].sum() + _WORTH_OF_PRIOR
        )
        # Where the two agree and nobody has looked, they are taken to be right. That cancels out.
        right_after = np.where(differ, either * chances, 1) * weights * ~labeled
        right_before = np.where(differ, either * (1 - chances), 1) * weights * ~labeled

        def by_class(numbers: Array, amounts: Array) -> Array:
            return np.bincount(numbers, amounts, len(self.classes))

        true = by_class(self.labels[labeled], weights[labeled])
        true = true + by_class(self.after, right_after)
        true = true + by_class(self.before, right_before * differ)
        hits, guessed = [], []
        for given, right in ((self.before, right_before), (self.after, right_after)):
            hits.append(by_class(given, right + weights * (given == self.labels)))
            guessed.append(by_class(given, weights))
        return Tally(true, np.array(hits), np.array(guessed))
