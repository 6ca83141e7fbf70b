"""What labels have bought, and what the next batch may: read off the teacher's learning curve.

The recurrent model takes minutes for each point of such a curve. The teacher gives them all from
one fit, since a Gaussian process can forget any of its rows exactly.
"""

from dataclasses import dataclass, replace

import numpy as np

from deepstate.curation.features.space import Features
from deepstate.curation.measure import Floats, Numbers
from deepstate.curation.teacher import Teacher, fit_teacher

LEAST_BOUGHT, LEAST_RANDOM = 10, 50
# A doubling of the labels gains about half of what the one before it did.
_DECAY, _LOW, _HIGH = 0.5, 0.1, 3.0
# Training twice on the same labels moves accuracy by about this much.
_TRAINING_NOISE = 0.005
_MOST_ROWS, _LEAST_WINS, _RESAMPLES = 4000, 5, 400


@dataclass(frozen=True)
class Curve:
    """After `labels` bought ones, on `rows` pool rows.

    `slope` is the accuracy gained by a doubling of them, and `churn` the share of guesses that
    the last doubling changed.
    """

    labels: int
    rows: int
    slope: float
    churn: float


@dataclass(frozen=True)
class Forecast:
    """The accuracy on traffic that `labels` more may add."""

    labels: int
    gain: float
    low: float
    high: float


@dataclass(frozen=True)
class Saving:
    """The first `picks` picks taught as much as `random` random labels; None is "never so far"."""

    random: int
    picks: int | None
    low: int | None
    high: int | None


def learning_curve(
    teacher: Teacher, bought: Numbers, pool: Features, class_weights: Floats
) -> Curve | None:
    """`bought` are places among the teacher's rows, oldest first. `pool` has unlabeled rows.

    A gain is counted on the pool rows whose guess the labels changed, by the teacher's odds now.
    `class_weights` is how much a row of each class counts toward the metric.
    """
    if len(bought) < LEAST_BOUGHT or not len(pool):
        return None
    pool = pool.take(slice(None, None, len(pool) // _MOST_ROWS + 1))
    before = [
        replace(teacher, coefficients=_forgetting(teacher, rows)).scores(pool).argmax(axis=1)
        for rows in (bought[len(bought) // 2 :], bought)
    ]
    chances, places = teacher.probabilities(pool), np.arange(len(pool))
    now, best = chances.argmax(axis=1), chances.max(axis=1)
    half, whole = (np.mean(class_weights[now] * (best - chances[places, own])) for own in before)
    churn = float(np.mean(class_weights[now] ** 2 * (before[0] != now)))
    # The last doubling alone is a noisy guide, and the whole way a stale one.
    return Curve(len(bought), len(pool), round(float(half * whole) ** 0.5, 4), round(churn, 4))


def forecast(curve: Curve, labels: int, error: float = 1.0) -> Forecast:
    """No gain can pass `error`, the most that the model has wrong today."""
    doublings = float(np.log2(1 + labels / curve.labels))
    gain = _DECAY * curve.slope * doublings
    noise = 2 * (curve.churn * doublings / curve.rows) ** 0.5 + _TRAINING_NOISE
    low, high = _LOW * gain - noise, _HIGH * gain + noise
    return Forecast(labels, min(gain, error / 2), min(low, 0.1 * error), min(high, error))


def labels_saved(
    parts: tuple[Features, Features], labels: Numbers, picks: Numbers, random: Numbers
) -> Saving | None:
    """`picks`, oldest first, and `random` are places among the labeled rows, given in two parts.

    Each side is scored on the random rows, and never on one that it learnt from. None where those
    are too few, or teach too little for anything to be matched.
    """
    if len(random) < LEAST_RANDOM or not len(picks):
        return None
    traffic = np.isin(np.arange(len(labels)), np.concatenate([picks, random]))
    teacher = fit_teacher(parts[0].joined(parts[1]), labels, labels.max() + 1, traffic)
    # What the first labeled rows leave unknown of these is a small process of its own.
    rows = np.concatenate([picks, random])
    factor = teacher.inverse_factor[:, rows].astype(float)
    covariance = np.linalg.inv(factor.T @ factor)
    surprises, tested = covariance @ teacher.coefficients[rows], slice(len(picks), None)
    start = np.eye(surprises.shape[1])[labels[random]] - surprises[tested]

    def right(learnt: Floats) -> Floats:
        return np.asarray((start + learnt).argmax(axis=1) == labels[random], float)

    own = np.linalg.inv(covariance[tested, tested])
    by_random = right(surprises[tested] - own @ surprises[tested] / np.diag(own)[:, None])
    if (by_random - right(0 * start)).sum() < _LEAST_WINS:
        return None
    counts = np.unique(np.geomspace(min(5, len(picks)), len(picks), 20).round().astype(int))
    by_picks = np.array(
        [
            right(covariance[tested, :n] @ np.linalg.solve(covariance[:n, :n], surprises[:n]))
            for n in counts
        ]
    )
    again = np.random.default_rng(0).poisson(1, (len(random), _RESAMPLES))
    matched = (by_picks - by_random) @ np.column_stack([np.ones(len(random)), again]) >= 0
    first = np.where(matched.any(axis=0), matched.argmax(axis=0), len(counts))
    found = [first[0], *np.quantile(first, [0.05, 0.95], method="nearest")]
    return Saving(len(random), *(int(counts[n]) if n < len(counts) else None for n in found))


def _forgetting(teacher: Teacher, rows: Numbers) -> Floats:
    """The coefficients that the teacher would have without these rows."""
    columns = teacher.inverse_factor.T @ teacher.inverse_factor[:, rows]
    change = columns @ np.linalg.solve(columns[rows], teacher.coefficients[rows])
    return np.asarray(teacher.coefficients - change)
