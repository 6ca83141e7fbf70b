"""The chance that the model is wrong on a row, learnt from labeled rows and their variants.

It is DeepGini's order plus a learnt correction. A penalty holds the correction to what the
evidence supports: it vanishes when labels or errors are few, or the pool is unlike them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from deepstate.selection.calibration.logistic import Array, fit_logistic, log_loss
from deepstate.selection.calibration.neighbours import (
    VOTES,
    NeighbourVotes,
    fit_neighbours,
    informativeness,
)
from deepstate.selection.calibration.resemblance import SAMPLE_ROWS, resemblance
from deepstate.selection.calibration.words import WordVotes, fit_words
from deepstate.selection.features import Matrix, gini_logits, trace_features
from deepstate.selection.geometry import Projection, fit_projection
from deepstate.selection.request import Candidates, Indices, Labeled, Scores
from deepstate.selection.traces import Traces

FOLDS = 5
MOST_ROWS = 20_000
# Penalties on the votes of the second opinions and on the other features: a fixed part, and a part
# for each labeled row that grows with the square of the pool's novelty.
_PENALTIES = np.array([25.0, 150.0])
_NOVELTY_PENALTIES = np.array([2.5, 30.0])
# On the intercept and on the slope of DeepGini's logits, which are the first two columns.
_BASE_PENALTIES = np.array([0.5, 20.0])
_STANDARD_ERRORS_FOR_TRUST = 3.0
_NOVELTY_THAT_HALVES_TRUST = 0.2


@dataclass(frozen=True)
class _Columns:
    """Brings features to a spread of 1, within the range that the labeled rows had."""

    mean: Matrix
    spread: Matrix
    low: Matrix
    high: Matrix

    def __call__(self, logits: Array, features: Matrix) -> Matrix:
        scaled = (features.clip(self.low, self.high) - self.mean) / self.spread
        return np.column_stack(
            [np.ones(len(logits), np.float32), logits.astype(np.float32), scaled]
        )


@dataclass(frozen=True)
class Evidence:
    """What the labeled rows hold, whatever the pool. Arrays have a line for each of `labeled`.

    `shares` is 1 for an original, and sums to 1 over its variants. The first `votes` features
    say what the labels of similar rows are.
    """

    labeled: Labeled
    folds: Indices
    shares: Array
    projection: Projection
    words: WordVotes
    neighbours: NeighbourVotes
    votes: int
    columns: _Columns
    design: Matrix
    descriptors: Matrix


def _gather(labeled: Labeled, seed: int) -> Evidence:
    rng = np.random.default_rng(seed)
    parents = np.unique(labeled.parents, return_inverse=True)[1]
    parents = rng.permutation(parents.max() + 1)[parents]
    labeled = replace(labeled, parents=parents).take(np.argsort(parents, kind="stable")[:MOST_ROWS])
    _, firsts, sizes = np.unique(labeled.parents, return_index=True, return_counts=True)
    shares = 1 / np.maximum(sizes[labeled.parents] - 1, 1)
    shares[firsts] = 1

    traces, folds = labeled.traces, labeled.parents % FOLDS
    projection = fit_projection(traces.states)
    points, features = projection(traces.states), trace_features(traces)
    neighbours, neighbour_votes = fit_neighbours(labeled, points, folds, rng)
    words, support = fit_words(labeled, shares, folds)
    joined, votes = np.column_stack([support, neighbour_votes, features]), support.shape[1] + VOTES
    columns = _Columns(joined.mean(0), joined.std(0) + 1e-3, joined.min(0), joined.max(0))
    design, descriptors = columns(gini_logits(traces), joined), np.column_stack([features, points])
    return Evidence(
        labeled, folds, shares, projection, words, neighbours, votes, columns, design, descriptors
    )


@dataclass(frozen=True)
class Ranker:
    """The evidence, weighed for one pool.

    Attributes:
        weights: (labeled rows,), how much each counts.
        novelty: the share of the pool's doubtful rows that are unlike the labeled ones.
        trust: from 0 to 1, how much of the correction is applied. At 0 the order is DeepGini's.
        cross_validated: (labeled rows,), each row's logit as learnt from the other folds.
    """

    evidence: Evidence
    weights: Array
    novelty: float
    trust: float
    cross_validated: Array
    coefficients: Array

    def __call__(self, traces: Traces) -> Scores:
        """(rows,), the chance that the model is wrong."""
        return self.assess(traces)[0]

    def assess(self, traces: Traces) -> tuple[Scores, Scores]:
        """That chance, and from 0 to 1 how much an error on the row would teach."""
        evidence, logits = self.evidence, gini_logits(traces)
        learnt = self.coefficients[0] + (1 + self.coefficients[1]) * logits
        informative = np.ones(len(traces))
        if self.trust:
            points = evidence.projection(traces.states)
            neighbour_votes = evidence.neighbours.features(points, traces.probabilities)
            features = evidence.words.features(traces), neighbour_votes, trace_features(traces)
            design = evidence.columns(logits, np.column_stack(features))
            learnt += design[:, 2:] @ self.coefficients[2:].astype(np.float32)
            informative -= (
                self.trust * (1 - max(self.novelty, 0.05)) * (1 - informativeness(neighbour_votes))
            )
        return expit(learnt), informative


def _fit(evidence: Evidence, weights: Array, penalties: Array) -> tuple[Array, Array]:
    """Coefficients for DeepGini's logits alone, and what all features add to those."""
    design, wrong = evidence.design, evidence.labeled.wrong
    base = np.zeros(len(penalties))
    base[:2] = fit_logistic(design[:, :2], wrong, weights, _BASE_PENALTIES, design[:, 1])
    # However odd the labels are, they may flatten DeepGini's order but not reverse it.
    base[1] = max(base[1], -0.95)
    return base, fit_logistic(design, wrong, weights, penalties, design[:, 1]) - base


def _trust(evidence: Evidence, weights: Array, plain: Array, corrected: Array) -> float:
    """Grows with the fall in cross-validated log loss, measured in standard errors."""
    wrong = evidence.labeled.wrong
    fall = weights * (log_loss(plain, wrong) - log_loss(corrected, wrong))
    by_parent = np.bincount(evidence.labeled.parents, fall)
    error = by_parent.std() * np.sqrt(len(by_parent)) + 0.1
    return float(np.clip(by_parent.sum() / error / _STANDARD_ERRORS_FOR_TRUST, 0, 1))


def calibrate(labeled: Labeled, candidates: Candidates, seed: int) -> Ranker:
    """Learn from the labeled rows, each as far as the candidates resemble it."""
    if seed not in labeled.fits:
        labeled.fits[seed] = _gather(labeled, seed)
    evidence: Evidence = labeled.fits[seed]
    design, folds = evidence.design, evidence.folds

    rng = np.random.default_rng(seed)
    sample = candidates.sample(SAMPLE_ROWS, rng)
    descriptors = np.column_stack([trace_features(sample), evidence.projection(sample.states)])
    alike = resemblance(
        evidence.descriptors, evidence.shares, descriptors, expit(gini_logits(sample)), rng
    )
    # The variants of one row tell more than one row would, and less than as many new rows.
    weights = alike.relevance**4 * np.sqrt(evidence.shares)
    votes, others = _PENALTIES + _NOVELTY_PENALTIES * weights.sum() * alike.novelty**2
    penalties = np.full(design.shape[1], others)
    penalties[:2] = _BASE_PENALTIES
    penalties[2 : 2 + evidence.votes] = votes

    plain, corrections = design[:, 1].astype(np.float64), np.zeros(len(design))
    for fold in np.unique(folds):
        held = folds == fold
        base, correction = _fit(evidence, weights * ~held, penalties)
        plain[held] += design[held] @ base
        corrections[held] = design[held] @ correction
    trust = _trust(evidence, weights, plain, plain + corrections)
    trust /= 1 + (alike.novelty / _NOVELTY_THAT_HALVES_TRUST) ** 2
    base, correction = _fit(evidence, weights, penalties)
    # One calibration of DeepGini serves all folds, so that its noise cannot disturb the order.
    held_out = design[:, 1] + design @ base + trust * corrections
    return Ranker(evidence, weights, alike.novelty, trust, held_out, base + trust * correction)
