"""The cut below which a model says "not sure", and whether labels show that it keeps its promise.

The confidence is calibrated by logistic regression on held-out labels. That gives the lowest cut
at which the answered rows' mean confidence reaches the precision. Labels show the promise as in
Learn-then-Test (Angelopoulos et al. 2021), at that cut or at one that answers a little less.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from deepstate.curation.measure import wilson
from deepstate.models.confidence import Array, calibrated, features

# The cuts that are tested, as shares of what the estimated one answers. They divide a risk of 10%.
_TESTED = (1.0, 0.96, 0.92, 0.88)
_Z = NormalDist().inv_cdf(1 - 0.1 / len(_TESTED))
# The share of traffic that is too unfamiliar for labels to speak for it.
_UNUSUAL = 0.02
# A level and a slope on the score: what is expected with no labels, and how far labels may move it.
_PRIOR, _PRIOR_SPREAD = np.array([0.0, 0.8]), np.array([1.5, 0.4])
# How far traffic may move them from what the rows that came labeled say.
_SHIFT_SPREAD = np.array([0.7, 0.2])
# Until labels show the promise, the cut aims at half the allowed errors, as far as that costs
# no more than a tenth of the answers.
_SAFE_ERRORS, _SAFE_SHARE = 0.5, 0.9
# In standard errors: the count of labels that is asked for is enough in about 3 samples of 4.
_POWER = 0.67
_MOST_LABELS = 1_000_000


@dataclass(frozen=True)
class Guessed:
    """A model on rows that it did not train on: its probability, and each row's familiarity.

    `right` says of labeled rows whether it was right. `weights` is how much traffic each is for.
    """

    chances: Array
    familiar: Array
    weights: Array
    right: Array


@dataclass(frozen=True)
class Promise:
    """The model answers `share_answered` of traffic, and is to be right on `precision` of that.

    It is `shown` if the held-out `labels` of traffic bear it out with 90% confidence, and else only
    estimated. About `labels_needed` more would show it. That is None where no count would.
    """

    precision: float
    share_answered: float
    shown: bool
    labels: int
    labels_needed: int | None = None

    def describe(self) -> str:
        said = (
            f"The model answers about {self.share_answered:.0%} of traffic, and says "
            f'"not sure" to the rest. That {100 * self.precision:g}% of its answers are right is'
        )
        basis = f"{self.labels:,} held-out labels of traffic"
        if self.shown:
            return f"{said} shown by {basis}."
        said = f"{said} only estimated, with {basis}."
        if needed := self.labels_needed:
            said += f" About {needed:,} more would show it: `deepstate run --measure {needed}`."
        return said


def choose_cut(
    precision: float, traffic: Guessed, given: Guessed, sample: Guessed, *, familiarity: float
) -> tuple[dict[str, Array], Promise]:
    """What `models.confidence` needs stored, and what may be said of it.

    Args:
        traffic: rows like those to come. They need no labels.
        given: held-out rows that came labeled, which may differ from traffic.
        sample: labeled rows that were drawn at random from traffic.
        familiarity: its say in the score, where that of the model's probability is 1.
    """
    # The score's order owes nothing to the labels that will test it.
    _, logits, familiar = features(traffic.chances, traffic.familiar).T
    weight = familiarity * logits.std() / max(familiar.std(), 0.05)
    to_score = np.array([[1, -weight * familiar.mean()], [0, 1], [0, weight]])
    first = _fitted(given, to_score, _PRIOR, _PRIOR_SPREAD)
    spread = _SHIFT_SPREAD if len(given.right) else _PRIOR_SPREAD
    fitted = _fitted(sample, to_score, first, spread)
    stored = {"coefficients": to_score @ fitted, "unusual": np.quantile(familiar, _UNUSUAL)}

    confidence = calibrated(stored, traffic.chances, traffic.familiar)
    order = np.argsort(-confidence)
    confidence, weights = confidence[order], traffic.weights[order]
    shares = np.cumsum(weights) / weights.sum()
    errors = 1 - np.cumsum(weights * confidence) / np.cumsum(weights)
    # However good the model, a row that it likely gets wrong is not worth an answer.
    errors[confidence < precision / 2] = 1
    most = shares[errors <= 1 - precision].max(initial=0)
    safe = shares[errors <= _SAFE_ERRORS * (1 - precision)].max(initial=_SAFE_SHARE * most)
    cuts = [_cut_at(confidence, shares, most * part, precision) for part in _TESTED]

    own = calibrated(stored, sample.chances, sample.familiar)
    shown = [cut for cut in cuts if _lower_bound(sample, own >= cut) >= precision]
    cut, needed = shown[0] if shown else _cut_at(confidence, shares, safe, precision), None
    if not shown and (strictest := confidence >= cuts[-1]).any():
        expected = np.average(confidence[strictest], weights=weights[strictest])
        needed = _labels_needed(precision, float(expected), shares[strictest].max(), sample)
    share = float(shares[confidence >= cut].max(initial=0))
    promise = Promise(precision, round(share, 4), bool(shown), len(own), 0 if shown else needed)
    return stored | {"cut": np.array(cut)}, promise


def _cut_at(confidence: Array, shares: Array, share: float, precision: float) -> float:
    """The cut that answers no more than this share. `confidence` is in falling order."""
    left_out = confidence[shares > share + 1e-9]
    if not share:
        return 2.0
    # Rows that tie with the first one left out go with it, whatever a runtime's rounding.
    return max(float(left_out.max(initial=0)) + 1e-6, precision / 2)


def _fitted(rows: Guessed, to_score: Array, prior: Array, spread: Array) -> Array:
    """The likeliest level and slope, by Newton's method."""
    inputs = features(rows.chances, rows.familiar) @ to_score
    weights = rows.weights * _effective_count(rows.weights) / max(rows.weights.sum(), 1e-9)
    fitted = prior.copy()
    for _ in range(50):
        chances = 1 / (1 + np.exp(-(inputs @ fitted).clip(-30, 30)))
        gradient = inputs.T @ (weights * (chances - rows.right)) + (fitted - prior) / spread**2
        curvature = (inputs.T * weights * chances * (1 - chances)) @ inputs + np.diag(spread**-2.0)
        fitted -= np.linalg.solve(curvature, gradient).clip(-0.25, 0.25)
        # A few labels must not turn the order of the rows round.
        fitted[1] = max(fitted[1], 0.05)
    return fitted


def _effective_count(weights: Array) -> float:
    """Kish's: how many rows of equal weight would say as much."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(weights) else 0.0


def _lower_bound(sample: Guessed, answered: Array) -> float:
    if not (count := _effective_count(weights := sample.weights[answered])):
        return 0.0
    return wilson(count * float(np.average(sample.right[answered], weights=weights)), count, _Z)[0]


def _labels_needed(precision: float, expected: float, share: float, sample: Guessed) -> int | None:
    """How many more random labels would show `precision`, if the answered rows are as expected."""
    if expected <= precision:
        return None
    answered = precision * (1 - precision) * ((_Z + _POWER) / (expected - precision)) ** 2
    have = _effective_count(sample.weights)
    needed = max(answered / share - have, have / 4, 10)
    return int(np.ceil(needed / 10) * 10) if needed < _MOST_LABELS else None
