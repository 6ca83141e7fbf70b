"""`teacher`: the rows whose labels most lower the teacher's variance (Cohn et al. 1996).

A row's variance counts by its uncertainty: a small margin between the two best classes, in the
teacher's and the model's blended answer. So each pick stands for many uncertain rows, and is unlike
the rows picked before.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.errors import InputError
from deepstate.selection.request import Advice, Picks, Request, Scores

# The cost grows with picks times the square of the shortlist, so a large batch is cut into groups.
_SHORTLIST, _PICKS_A_GROUP = 2000, 400
_NOISE = 0.08


def pick(request: Request) -> Picks:
    """The score falls from 1 with the order of picking."""
    advice = request.advice
    if advice is None:
        raise InputError(
            "The strategy teacher needs a teacher: a workspace with teacher.enabled, or "
            "`deepstate.select` with labeled rows. Without one, choose auto."
        )
    uncertainty = _uncertainty(advice)
    # By chance among equals: with no labels yet, all rows are.
    order = np.lexsort((np.random.default_rng(request.seed).random(len(uncertainty)), -uncertainty))
    order = order[request.candidates.allowed(advice.rows[order])]
    groups, turns = math.ceil(request.budget / _PICKS_A_GROUP), np.full(len(uncertainty), np.inf)
    for number in range(min(groups, len(order))):
        group, count = order[number::groups][:_SHORTLIST], math.ceil(request.budget / groups)
        chosen = _lowering_variance(advice.covariance(group), uncertainty[group], count)
        turns[group[chosen]] = np.arange(len(chosen))
    picked = order[np.argsort(turns[order], kind="stable")][: request.budget]
    chances = advice.probabilities[picked]
    sure = (
        chances.max(axis=1) if advice.doubts is None else np.maximum(chances, 1 - chances).prod(1)
    )
    phrases = [f"the teacher is {p:.0%} sure" for p in sure]
    how = "The batch holds rows that the teacher and the model doubt, and that stand for many more."
    scores = 1 - np.arange(len(picked)) / max(len(picked), 1)
    return Picks(advice.rows[picked], scores, "teacher", how, phrases)


def _uncertainty(advice: Advice) -> Scores:
    """(advised rows,), higher where the answer is less sure and the row counts for more."""
    if advice.doubts is not None:
        doubt = advice.doubts @ np.sqrt(advice.class_weights)
        return np.asarray(doubt**2 * advice.counts + 1e-9, np.float64)
    weighted = advice.probabilities * np.sqrt(advice.class_weights)
    top = np.sort(weighted / weighted.sum(axis=1, keepdims=True), axis=1)[:, -2:]
    row_weights = advice.counts * np.sqrt(advice.probabilities @ advice.class_weights)
    return np.asarray((1 - top[:, -1] + top[:, 0]) ** 0.7 * row_weights + 1e-9, np.float64)


def _lowering_variance(covariance: NDArray[Any], weights: NDArray[Any], count: int) -> list[int]:
    """The rows that most lower the weighted variance, by a pivoted Cholesky factorization."""
    weights = (weights / weights.max()).astype(np.float32)
    reductions, variances = weights @ np.square(covariance), np.diag(covariance) + _NOISE
    factor = np.zeros((count, len(weights)), np.float32)
    picked: list[int] = []
    for turn in range(min(count, len(weights))):
        gains = reductions / variances
        gains[picked] = -np.inf
        row = int(gains.argmax())
        picked.append(row)
        # The label takes the outer product of `column` with itself from the covariance.
        column = (covariance[row] - factor[:, row] @ factor) / np.sqrt(variances[row])
        weighted = weights * column
        shared = covariance @ weighted - factor @ weighted @ factor
        reductions += column * (column * (weighted @ column) - 2 * shared)
        variances = np.maximum(variances - column**2, _NOISE)
        factor[turn] = column
    return picked
