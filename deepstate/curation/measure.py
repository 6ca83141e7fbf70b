"""The error of a model on the pool, from few labels, and the sample that measures it best.

The estimate is the difference estimator of survey sampling, as Fogliato et al. (2024, arXiv
2406.07320) apply it to classifiers: each row's risk, corrected by the random sample. A poor risk
widens the interval and does not bias it. `status` comes here, so NumPy is the only library.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.curation.people import CAREFUL

Floats = NDArray[np.floating[Any]]
Numbers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

# In place of a class number: nobody was asked, or somebody was and gave no label.
UNKNOWN, UNANSWERED = -1, -2
Z = NormalDist().inv_cdf(0.975)
WIDTH = 0.05

# Log-odds of an error, from a constant and those that the teacher and the model give it.
_BLEND, _BLEND_SPREAD = np.array([0.0, 0.6, 0.3]), np.array([0.7, 0.15, 0.15])
# The sample may move the risk's level freely, and its slope less so.
_REFIT, _REFIT_SPREAD = np.array([0.0, 1.0]), np.array([1.5, 0.5])
# No row is taken to be safer than this share of the average, or its weight would be ruinous.
_FLOOR = 0.15
_DOUBT_OF_SLIPS = 1.2
_SHIFTS = np.sinh(np.linspace(-3.3, 3.3, 81))
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Guesses:
    """A model on some rows: the class number it gives each, and the risk that this is wrong."""

    classes: Numbers
    risk: Floats


@dataclass(frozen=True)
class Sample:
    """What labelers said, with one entry for each pool row.

    `labels` holds class numbers, `UNKNOWN` or `UNANSWERED`. `drawn` marks the rows that were
    drawn at random and that the model has not trained on; other labels speak for their own row
    alone. `inclusion` is the chance that each row had of being drawn, and `accuracy` the chance
    that its label is right, going by who gave it. `counts` is how much traffic each row is.
    """

    labels: Numbers
    drawn: Mask
    inclusion: Floats
    accuracy: Floats | float = 1.0
    counts: Floats | float = 1.0

    @property
    def traffic(self) -> Floats:
        """`counts`, with an entry for each row."""
        return np.broadcast_to(self.counts, len(self.labels)).astype(float)

    @property
    def weights(self) -> Floats:
        """How many pool rows each row stands for."""
        weights: Floats = (self.labels != UNKNOWN).astype(float)
        weights[self.drawn] = 1 / self.inclusion[self.drawn]
        return weights


@dataclass(frozen=True)
class Interval:
    """A share with its 95% interval, and the count of random labels behind it."""

    estimate: float
    low: float
    high: float
    labels: int


def risks(
    classes: Numbers, confidence: Floats, support: Floats, labels: Numbers | None = None
) -> Guesses:
    """`confidence` and `support` are the model's and the teacher's probability of each guess.

    `labels`, of rows that neither trained on and `UNKNOWN` elsewhere, decide whom to believe.
    """
    inputs = np.column_stack([np.ones(len(classes)), -logit(support), -logit(confidence)])
    blend = _BLEND
    if labels is not None:
        known = labels != UNKNOWN
        blend = fit_logistic(inputs[known], (labels != classes)[known], _BLEND, _BLEND_SPREAD)
    return Guesses(classes, sigmoid(inputs @ blend))


def draw_sample(
    guesses: Guesses,
    free: Mask,
    count: int,
    rng: np.random.Generator,
    *,
    by_class: bool = False,
    counts: Floats | float = 1.0,
) -> tuple[Numbers, Floats]:
    """`count` of the free rows, and each pool row's chance of being among them.

    The chance follows the spread of a row's outcome (Neyman's allocation) and how much traffic the
    row is. `by_class` gives each predicted class an even part of half the sample, for a metric in
    which rare classes count.
    """
    sizes = _spreads(guesses.risk) * counts
    if by_class:
        totals = np.bincount(guesses.classes, sizes)
        own = totals[guesses.classes].clip(1e-12)
        sizes = sizes / sizes.sum() + sizes / own / np.count_nonzero(totals)
    count = min(count, int(free.sum()))
    inclusion = proportional_chances(sizes, free, count)
    # Even steps through the rows in rough order of risk, so that no sample is lopsided.
    order = np.flatnonzero(free)
    order = order[np.argsort(logit(guesses.risk[order]) + rng.normal(0, 0.5, len(order)))]
    return systematic(order, inclusion, count, rng), inclusion


def systematic(order: Numbers, inclusion: Floats, count: int, rng: np.random.Generator) -> Numbers:
    """`count` of these rows, each with its own chance, in even steps through their order."""
    places = np.searchsorted(np.cumsum(inclusion[order]), rng.random() + np.arange(count))
    return rng.permutation(order[places.clip(max=len(order) - 1)])


def joint_inclusion(draws: Sequence[Floats], rows: int) -> Floats:
    """Each row's chance over several draws. An earlier draw saw only the first rows of the pool."""
    missed = np.ones(rows)
    for inclusion in draws:
        missed[: len(inclusion)] *= 1 - inclusion
    return 1 - missed


def measure(guesses: Guesses, sample: Sample) -> Interval:
    """The share of traffic that the model has wrong.

    Rows without an answer count as right for the interval's low end and as wrong for its high
    end, and so do rows that no draw could reach, or that have become frequent since the draws.
    """
    counts = sample.traffic
    labels, drawn, rows = sample.labels, sample.drawn & (counts > 0), float(counts.sum())
    wrong, answered = (labels >= 0) & (labels != guesses.classes), labels >= 0
    logits = refitted(guesses, sample)
    risk, weights = sigmoid(logits), sample.weights
    slips = (1 - sample.accuracy) * drawn
    clear_slips = slips * (slips > 1 - CAREFUL)
    # A wrong label agrees with a wrong guess by chance.
    loss = 1 + 1 / max(int(max(labels.max(), guesses.classes.max())), 1)
    signal = 1 - loss * clear_slips
    corrections = weights * signal * (wrong - clear_slips - signal * risk)
    scale = np.where(drawn, np.mean(np.square(signal[drawn])) if drawn.any() else 1, 1).clip(0.05)
    estimate = float(counts @ (risk + answered * corrections / scale)) / rows

    covered = drawn | ((labels == UNKNOWN) & (sample.inclusion > 0) & drawn.any())
    if drawn.any():
        # The sample cannot speak for a row that is more traffic than a drawn row stands for.
        covered &= drawn | (counts <= (counts * weights)[drawn].mean())
    errors, unsure = counts[wrong & ~covered].sum(), counts[~answered & ~covered].sum()
    low, high = float(errors), float(errors + unsure)
    if drawn.any():
        rest = covered & ~drawn

        def total(outcomes: Mask, side: int) -> float:
            # How often people slip is itself an estimate, so each end takes the cautious one.
            own = (_DOUBT_OF_SLIPS * slips if side < 0 else clear_slips / _DOUBT_OF_SLIPS)[drawn]
            shift = _score_bound(
                logits[drawn], outcomes, weights[drawn], counts[drawn], side, own, 1 - loss * own
            )
            others = counts[rest] @ sigmoid(logits[rest] + shift)
            return float(counts[drawn] @ (outcomes * (1 - own * (side < 0))) + others)

        low, high = low + total(wrong[drawn], -1), high + total((wrong | ~answered)[drawn], 1)
    low, high = low / rows, high / rows
    return Interval(min(max(estimate, low), high), low, high, int((drawn & answered).sum()))


def labels_needed(guesses: Guesses, sample: Sample, width: float = WIDTH) -> int:
    """About how many more labels, drawn by `draw_sample`, narrow the interval to `width`."""
    traffic = sample.traffic
    free = np.flatnonzero((sample.labels == UNKNOWN) & (traffic > 0))
    if not len(free):
        return 0
    kept = free[_thinned(np.argsort(guesses.risk[free]))]
    counts = traffic[kept]
    risk, sizes = sigmoid(refitted(guesses, sample)[kept]), counts * _spreads(guesses.risk[kept])
    scale, everyone = len(free) / len(kept), np.ones(len(kept), bool)

    def is_enough(count: int) -> bool:
        more = proportional_chances(sizes, everyone, count / scale)
        chance = joint_inclusion([sample.inclusion[kept], more], len(kept)).clip(1e-9)
        variance = scale * (counts**2 * risk * (1 - risk) * (1 / chance - 1)).sum()
        # The second term is the width that Wilson's interval has even with no error in sight.
        reach = Z**2 * len(free) * max(1 / (scale * chance.sum()) - 1 / len(free), 0)
        reach *= (counts * (chance < 1)).mean()
        return bool(np.hypot(2 * Z * variance**0.5, reach) <= width * traffic.sum())

    return bisect_left(range(len(free)), True, key=is_enough)


def fit_logistic(inputs: Floats, outcomes: Mask, prior: Floats, spread: Floats) -> Floats:
    """Logistic regression with a normal prior, so that it needs no rows at all."""
    weights = prior.copy()
    for _ in range(50):
        chance = sigmoid(inputs @ weights)
        gradient = inputs.T @ (outcomes - chance) - (weights - prior) / spread**2
        curvature = (inputs.T * (chance * (1 - chance))) @ inputs + np.diag(spread**-2.0)
        step = np.linalg.solve(curvature, gradient)
        # Newton's method overshoots where the chances are near 0 or 1.
        weights += step / max(1, np.abs(inputs @ step).max(initial=0) / 2)
        if np.abs(step).max() < 1e-4:
            break
    return weights


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def logit(chance: Floats) -> Floats:
    chance = np.clip(np.asarray(chance, float), 1e-5, 1 - 1e-5)
    return np.asarray(np.log(chance / (1 - chance)))


def wilson(hits: float, trials: float, z: float = Z) -> tuple[float, float]:
    """Wilson's interval for a share, which holds up with few trials and with no hits."""
    centre = (hits + z**2 / 2) / (trials + z**2)
    half = z * max(hits * (trials - hits) / trials + z**2 / 4, 0) ** 0.5 / (trials + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def _floored(risk: Floats) -> Floats:
    mean = float(np.mean(risk))
    return np.asarray((1 - _FLOOR) * np.asarray(risk, float) + _FLOOR * mean)


def _spreads(risk: Floats) -> Floats:
    risk = _floored(risk).clip(1e-4, 1 - 1e-4)
    return np.sqrt(risk * (1 - risk))


def proportional_chances(sizes: Floats, free: Mask, count: float) -> Floats:
    """Chances in proportion to the sizes and at most 1, which add up to `count` on the free rows.

    Other rows get the chance that they would have had.
    """
    ranked = np.sort(sizes[free])[::-1]
    if count >= len(ranked):
        return (sizes > 0).astype(float)
    scales = (count - np.arange(len(ranked))) / np.cumsum(ranked[::-1])[::-1]
    return np.asarray((sizes * scales[np.argmax(scales * ranked <= 1)]).clip(max=1))


def refitted(guesses: Guesses, sample: Sample) -> Floats:
    """Each row's log-odds of being wrong, once the sample has had its say on the risks."""
    risk = _floored(guesses.risk)
    logits, centre = logit(risk), logit(risk.mean())
    inputs = np.column_stack([np.ones(len(logits)), logits - centre])
    known = sample.drawn & (sample.labels >= 0)
    wrong = (sample.labels != guesses.classes)[known]
    prior = _REFIT + np.array([centre, 0])
    level, slope = fit_logistic(inputs[known], wrong, prior, _REFIT_SPREAD)
    if slope > 1:
        # Sharper risks would undo the floor.
        slope, held = 1, np.array([_REFIT_SPREAD[0], 1e-3])
        level = fit_logistic(inputs[known], wrong, prior, held)[0]
    return np.asarray(level + slope * inputs[:, 1])


def _score_bound(
    logits: Floats,
    wrong: Mask,
    weights: Floats,
    counts: Floats,
    side: int,
    slips: Floats,
    signal: Floats,
) -> float:
    """The farthest shift of all log-odds, up or down, that the sample does not reject.

    This inverts the score test. With one risk and one weight for all, it is Wilson's interval.
    A row looks wrong with the chance `slips + signal * risk`.
    """
    signal = signal.clip(0)
    chances = (slips + signal * sigmoid(logits + _SHIFTS[:, None])).clip(0, 1)
    # The sample's own rows are known, so each stands for one row fewer.
    excess = (chances - wrong) @ (counts * signal * (weights - 1))
    squares = np.square(counts * signal) * weights * (weights - 1)
    variance = (chances * (1 - chances)) @ squares
    # Where errors have turned up in rows that were thought safe, the risks understate the noise.
    fitted = np.abs(excess).argmin()
    surprise = (chances[fitted] - wrong) ** 2 @ squares / max(variance[fitted], 1e-9)
    margin = Z * np.sqrt(variance * max(surprise, 1))
    beyond = (side * excess - margin)[::side]
    last = np.flatnonzero(beyond <= 0).max(initial=0)
    if last == len(beyond) - 1:
        return side * np.inf
    return float(np.interp(0, beyond[last : last + 2], _SHIFTS[::side][last : last + 2]))


def _thinned(values: NDArray[Any]) -> NDArray[Any]:
    """Enough of the values, evenly spaced, for a mean over a pool of any size."""
    return values[:: len(values) // _MOST_ROWS + 1]
