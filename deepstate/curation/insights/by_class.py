"""Recall and F1 on the pool, class by class and as a mean, from weighted labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from deepstate.curation.measure import UNANSWERED, Interval, Mask, Numbers, Sample, Z, wilson

# Random labels of a class before its recall is given, and for each class of a mean.
LEAST_LABELS, LEAST_FOR_MEAN = 10, 5


@dataclass(frozen=True)
class Score:
    """`interval` is None while labels are too few. `needed` more would give the wanted width."""

    interval: Interval | None
    labels: int
    needed: int


def recall(guesses: Numbers, sample: Sample, number: int, width: float) -> Score:
    """The share of this class's traffic that the model gives this class."""
    return _scored(guesses, sample, [number], width, LEAST_LABELS, f1=False)


def mean_score(
    guesses: Numbers, sample: Sample, numbers: Sequence[int], width: float, *, f1: bool
) -> Score:
    """The mean recall, or with `f1` the mean F1, of those classes that the pool seems to hold."""
    seen = set(np.unique(sample.labels)) | (set(np.unique(guesses)) if f1 else set(numbers))
    present = [number for number in numbers if number in seen]
    least = LEAST_FOR_MEAN if len(present) > 1 else LEAST_LABELS
    return _scored(guesses, sample, present, width, least, f1=f1)


def _scored(
    guesses: Numbers, sample: Sample, numbers: Sequence[int], width: float, least: int, *, f1: bool
) -> Score:
    counts = sample.traffic
    asked = np.flatnonzero(sample.weights * counts)
    part = Sample(
        sample.labels[asked], sample.drawn[asked], sample.inclusion[asked], counts=counts[asked]
    )
    own = np.array([_share(guesses[asked], part, number, f1=f1) for number in numbers])
    labels, drawn = int(np.isin(part.labels[part.drawn], numbers).sum()), int(part.drawn.sum())
    left = int(np.count_nonzero(counts)) - len(asked)
    if labels < least * len(numbers) and left:
        # Planned for a score of 80%, and for classes as common as the model thinks them.
        shares = np.array([max(np.mean(guesses == n), 1 / len(guesses)) for n in numbers])
        wanted = (2 * Z / width) ** 2 * 0.16 * (1 / shares).sum() / len(numbers) ** 2
        wanted = max(wanted, least * len(numbers) / shares.sum())
        return Score(None, labels, min(_more(wanted, drawn, len(guesses)), left))
    # The classes' margins add as independent errors do. One mistake lowers two classes' F1.
    scale = (2 if f1 else 1) ** 0.5 / len(numbers)
    below, above = (scale * float(np.linalg.norm(own[:, side] - own[:, 0])) for side in (1, 2))
    estimate = float(own[:, 0].mean())
    interval = Interval(estimate, max(estimate - below, 0), min(estimate + above, 1), labels)
    wanted = drawn * ((below + above) / width) ** 2 / max(1 - drawn / len(guesses), 1e-9)
    return Score(interval, labels, min(_more(wanted, drawn, len(guesses)), left))


def _more(wanted: float, drawn: int, rows: int) -> int:
    """A pool of `rows` needs fewer labels than an endless one."""
    return max(ceil(wanted / (1 + wanted / rows)) - drawn, 0)


def _share(guesses: Numbers, sample: Sample, number: int, *, f1: bool) -> list[float]:
    """The estimate and its two bounds. F1 is 2J / (1 + J), where Jaccard's J is a plain share."""
    is_class, is_guess = sample.labels == number, guesses == number
    counted = (is_class | is_guess & (sample.labels >= 0)) if f1 else is_class
    hits, doubtful = is_class & is_guess, (sample.labels == UNANSWERED) & is_guess
    # An unanswered row with this guess may be a hit; for F1 it may as well be a miss.
    shares = [
        _weighted(hits, counted, sample)[0],
        _weighted(hits, counted | doubtful if f1 else counted, sample)[1],
        _weighted(hits | doubtful, counted | doubtful, sample)[2],
    ]
    return [2 * share / (1 + share) for share in shares] if f1 else shares


def _weighted(hits: Mask, counted: Mask, sample: Sample) -> tuple[float, float, float]:
    """Wilson's interval at the size of a plain sample that would say as much (after Kish)."""
    counts, drawn = sample.traffic, sample.drawn
    weights = (counts * sample.weights)[counted]
    if not len(weights):
        return 0.5, 0.0, 1.0
    share = float(weights @ hits[counted] / weights.sum())
    # A class may hide among the rows that no draw happened to meet: one more is allowed for.
    noise = float(weights @ (weights - counts[counted]))
    if drawn.any():
        unmet = float((counts * sample.weights)[drawn].mean())
        noise += unmet * (unmet - float(counts[drawn].mean()))
    if noise < 1e-9:
        return share, share, share
    size = float(weights.sum()) ** 2 / noise
    return share, *wilson(share * size, size)
