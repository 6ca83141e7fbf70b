"""The teacher: a Gaussian process on fixed features, fitted to one-hot labels.

It is exact and has no iterations, and gives each labeled row's leave-one-out answer for free
(Rasmussen and Williams 2006, section 5.4.2). Rows from traffic share a second process, so that a
few bought labels can outweigh a large first file where traffic differs (Daumé 2007). Two rows
are the less alike the more time lies between them, at a rate that is learnt as well.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

from deepstate.curation.features.space import Features

Array = NDArray[Any]
# A shift, a noise and a rate of ageing.
_Setting = tuple[float, float, float]

# Time grows with the cube of the labeled rows, so callers give at most this many.
MOST_ROWS = 5000
# The noise of a label where the features tell the classes well, and where they do not.
_NOISE, _NOISE_OF_HARD_TASK = 0.08, 0.4
# A label that is as likely wrong as right is this much noisier.
_NOISE_OF_DOUBT = 0.5
_SHIFTS, _TRAFFIC_NOISES = (0.0, 0.03, 0.1, 0.3, 1.0), (_NOISE, 0.3, 1.5, 10.0)
_AGEINGS = (0.5, 1.5, 4.0, 12.0)
_SHARE_OF_SUMMARIES, _SHARE_OF_WORDS = 0.6, 0.25
_FEWEST_TO_CHOOSE, _ROWS_TO_CHOOSE = 30, 1000
# Ageing and summaries cost much where they do not fit, so they must win by so many standard errors.
_CAUTION = 2
_CHUNK, _MOST_BLENDED = 1024, 2_000_000
_USUAL_INVERSE_TEMPERATURE = 8.0


@dataclass(frozen=True)
class Teacher:
    """Attributes:
    traffic: (labeled rows,), true for those from the pool.
    shift: the weight of the process that only traffic has; 0 where it is like the first file.
    noise: how far labels from traffic stray. It is high when they fit nothing else.
    ages: (labeled rows,), from 0 for the newest traffic to 1 for the first file.
    ageing: how fast labels go stale. One of age `a` holds today by `exp(-ageing * a)`.
    left_out: (labeled rows, classes), each row's scores had it not been labeled.
    inverse_temperature: turns scores into logits.
    """

    features: Features
    traffic: NDArray[np.bool_]
    shift: float
    noise: float
    ages: Array
    ageing: float
    inverse_factor: Array
    coefficients: Array
    left_out: Array
    inverse_temperature: float

    def scores(self, features: Features, *, traffic: bool = True) -> Array:
        """(rows, classes), near 1 for a row's class and near 0 for the others.

        They are for today's traffic, or else for the time of the first file.
        """
        parts = (self._against_labeled(part, traffic) for part in _chunks(features))
        return np.vstack([part @ self.coefficients for part in parts])

    def probabilities(self, features: Features, *, traffic: bool = True) -> Array:
        """(rows, classes)"""
        return np.asarray(
            special.softmax(self.inverse_temperature * self.scores(features, traffic=traffic), 1)
        )

    def freshness(self, age: Any) -> Any:
        """How far a label of this age, or each of these ages, holds today."""
        return np.exp(-self.ageing * age)

    def out_of_fold(self, rows: Any = slice(None)) -> Array:
        """(labeled rows, classes): each row's probabilities, as learnt from all the others."""
        return np.asarray(special.softmax(self.inverse_temperature * self.left_out[rows], axis=1))

    def covariance(self, features: Features) -> Array:
        """(rows, rows): how far what is still unknown of one pool row holds for another."""
        known = self._against_labeled(features, True) @ self.inverse_factor.T
        return np.asarray((features.similarity(features) + 1) * (1 + self.shift) - known @ known.T)

    def _against_labeled(self, features: Features, traffic: bool) -> Array:
        scale = 1 + np.float32(self.shift * traffic) * self.traffic
        scale = scale * _holding(self.ageing, self.ages, 0 if traffic else 1)
        return np.asarray((features.similarity(self.features) + 1) * scale)


def fit_teacher(
    features: Features,
    labels: Array,
    classes: int,
    traffic: NDArray[np.bool_] | None = None,
    trust: Array | None = None,
    ages: Array | None = None,
) -> Teacher:
    """`labels` are class numbers, and `trust` has the chance that each is right.

    `traffic` marks the rows that come from the pool, and `ages` are as in `Teacher`. Without
    those, all traffic is of one time, and no label goes stale.
    """
    targets = np.equal.outer(labels, range(classes)).astype(np.float32)
    teacher = fit_process(features, targets, traffic, trust, ages)
    (fitted,) = fit_blend([teacher.left_out], labels, np.array([teacher.inverse_temperature]))
    return replace(teacher, inverse_temperature=float(fitted))


def fit_process(
    features: Features,
    targets: Array,
    traffic: NDArray[np.bool_] | None = None,
    trust: Array | None = None,
    ages: Array | None = None,
) -> Teacher:
    """As `fit_teacher`, for any `targets` (rows, classes), and with no fitted temperature."""
    traffic = np.zeros(len(targets), bool) if traffic is None else traffic
    trust = np.ones(len(targets)) if trust is None else trust
    kernel = np.vstack([part.similarity(features) + 1 for part in _chunks(features)])
    doubt = (_NOISE_OF_DOUBT * (1 - trust) / (trust + 0.01)).astype(np.float32)
    doubt += _least_noise(kernel, targets) - _NOISE
    ageings = () if ages is None else _AGEINGS
    ages = (~traffic if ages is None else ages).astype(np.float32)
    shift, noise, ageing = _tune(kernel, targets, traffic, doubt, trust, ages, ageings)
    if ageing:
        kernel *= _holding(ageing, ages, ages[:, None])
    kernel[np.ix_(traffic, traffic)] *= 1 + shift
    kernel[np.diag_indices(len(kernel))] += np.where(traffic, noise, _NOISE) + doubt
    inverse = _inverse_factor(kernel)
    coefficients, left_out = _solve(inverse, targets)
    return Teacher(
        features=features,
        traffic=traffic,
        shift=shift,
        noise=noise,
        ages=ages,
        ageing=ageing,
        inverse_factor=inverse,
        coefficients=coefficients,
        left_out=left_out,
        inverse_temperature=_USUAL_INVERSE_TEMPERATURE,
    )


def best_share(features: Features, targets: Array) -> float:
    """A share for the second way to see the rows, if the labels then clearly foretell each other
    better. Levels tell gestures apart, but only blur a heartbeat's shape."""
    rows = slice(None, None, len(targets) // _ROWS_TO_CHOOSE + 1)
    if len(targets) < _FEWEST_TO_CHOOSE:
        return 0

    def errors(share: float) -> Array:
        own = replace(features.take(rows), share_of_second=share)
        kernel = own.similarity(own) + 1 + _NOISE * np.eye(len(own), dtype=np.float32)
        left_out = _solve(_inverse_factor(kernel), targets[rows])[1]
        return np.asarray(np.square(targets[rows] - left_out).sum(axis=1))

    share = _SHARE_OF_SUMMARIES if features.grams is None else _SHARE_OF_WORDS
    return share if _cautious_mean(errors(share) - errors(0)) < 0 else 0


def fit_blend(scores: list[Array], labels: Array, usual: Array) -> Array:
    """The factors, none below 0, by which a sum of these scores best gives the labels' log odds.

    With few labels they stay near the `usual` ones.
    """
    rows = slice(None, None, scores[0].size // _MOST_BLENDED + 1)
    stacked, labels = np.array([own[rows] for own in scores], np.float64), labels[rows]
    truth = stacked[:, np.arange(len(labels)), labels]
    pull = 4 * np.maximum(usual, 0.5) ** -2

    def loss(factors: Array) -> tuple[float, Array]:
        logits = np.tensordot(factors, stacked, 1)
        totals, away = special.logsumexp(logits, axis=1), factors - usual
        gradient = ((stacked * np.exp(logits - totals[:, None])).sum(axis=2) - truth).sum(axis=1)
        return (totals - factors @ truth).sum() + pull @ away**2 / 2, gradient + pull * away

    found = optimize.minimize(loss, usual, jac=True, bounds=[(0, None)] * len(usual))
    return np.asarray(found.x.round(3))


def _chunks(features: Features) -> Iterator[Features]:
    """At least one."""
    return (features.take(slice(n, n + _CHUNK)) for n in range(0, len(features) or 1, _CHUNK))


def _holding(ageing: float, ages: Array, at: Array | float) -> Array:
    """How far what was true at these ages holds at another."""
    return np.asarray(np.exp(-np.float32(ageing) * np.abs(ages - at)))


def _least_noise(kernel: Array, targets: Array) -> float:
    """By marginal likelihood which, unlike leaving one out, holds however the rows were picked."""
    if len(targets) < _FEWEST_TO_CHOOSE:
        return _NOISE
    rows = slice(None, None, len(targets) // _ROWS_TO_CHOOSE + 1)
    kernel, targets = kernel[rows, rows], targets[rows]

    def loss(noise: float) -> float:
        factor = _factor(kernel + noise * np.eye(len(kernel), dtype=np.float32))
        whitened = linalg.solve_triangular(factor, targets, lower=True, check_finite=False)
        return float(np.log(np.diag(factor)).mean() + np.log(np.linalg.norm(whitened) + 1e-9))

    return min(_NOISE, _NOISE_OF_HARD_TASK, key=loss)


def _tune(
    kernel: Array,
    targets: Array,
    traffic: NDArray[np.bool_],
    doubt: Array,
    trust: Array,
    ages: Array,
    ageings: tuple[float, ...],
) -> _Setting:
    """The shift, noise and ageing with which the labels from traffic best foretell each other."""
    if traffic.sum() < 5 or (traffic.all() and not ageings):
        return 0.0, _NOISE, 0.0
    first, own = kernel[np.ix_(~traffic, ~traffic)], kernel[np.ix_(traffic, traffic)]
    first[np.diag_indices(len(first))] += _NOISE + doubt[~traffic]
    doubt, trust, ages = doubt[traffic], trust[traffic], ages[traffic]
    factor, across = _factor(first), kernel[np.ix_(~traffic, traffic)]
    solved = linalg.cho_solve((factor, True), across, check_finite=False)
    explained, foretold = across.T @ solved, solved.T @ targets[~traffic]

    @cache
    def errors(setting: _Setting) -> Array:
        shift, noise, ageing = setting
        since = _holding(ageing, ages[:, None], 1)
        unknown = (1 + shift) * own * _holding(ageing, ages, ages[:, None])
        inverse = _inverse_factor(unknown - since * explained * since.T + np.diag(noise + doubt))
        surprises = targets[traffic] - since * foretold
        return np.asarray(trust * np.square(surprises - _solve(inverse, surprises)[1]).sum(axis=1))

    def best_of(settings: Iterable[_Setting]) -> _Setting:
        return min(settings, key=lambda setting: errors(setting).sum())

    timeless = best_of(product(_SHIFTS, _TRAFFIC_NOISES, [0.0]))
    noises = sorted({_NOISE, timeless[1]})
    aged = [best_of(product(_SHIFTS[::2], noises, [ageing])) for ageing in ageings]
    return min([timeless, *aged], key=lambda own: _cautious_mean(errors(own) - errors(timeless)))


def _cautious_mean(changes: Array) -> float:
    return float(changes.mean() + _CAUTION * changes.std() / np.sqrt(len(changes)))


def _factor(kernel: Array) -> Array:
    """Cholesky's, in the kernel's own memory. Turned, that has the order that LAPACK wants."""
    return np.asarray(linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False))


def _inverse_factor(kernel: Array) -> Array:
    if not len(kernel):
        return kernel
    return np.asarray(linalg.lapack.strtri(_factor(kernel), lower=True, overwrite_c=True)[0])


def _solve(inverse: Array, targets: Array) -> tuple[Array, Array]:
    """The coefficients, and each row's leave-one-out answer."""
    coefficients = inverse.T @ (inverse @ targets)
    left_out = coefficients / -np.einsum("ij,ij->j", inverse, inverse)[:, None]
    left_out += targets
    return coefficients, left_out
