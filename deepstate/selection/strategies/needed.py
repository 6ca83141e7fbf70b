"""How `auto` improves a model that has a teacher: rows that settle the most of the open doubt.

Doubt is a small margin between the two best classes, in the teacher's and the model's blended
answer. Each pick is the row whose label would most lower the teacher's variance over the doubtful
rows (Cohn et al. 1996). So it stands for many of them, and is unlike the rows picked before.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.selection.request import Advice, Picks, Request, Scores

# The cost grows with picks times the square of the shortlist, so a large batch is cut into groups.
_SHORTLIST, _PICKS_A_GROUP = 2000, 400
_NOISE = 0.08


def _doubts(advice: Advice) -> Scores:
    """(advised rows,), higher where the answer is less sure and its classes count for more."""
    weighed = advice.probabilities * np.sqrt(advice.emphasis)
    top = np.sort(weighed / weighed.sum(axis=1, keepdims=True), axis=1)[:, -2:]
    stakes = np.sqrt(advice.probabilities @ advice.emphasis)
    return np.asarray((1 - top[:, -1] + top[:, 0]) ** 0.7 * stakes + 1e-9, np.float64)


def pick(request: Request, advice: Advice) -> Picks:
    """The score falls from 1 with the order of picking."""
    doubt = _doubts(advice)
    # By chance among equals: with no labels yet, all rows are.
    order = np.lexsort((np.random.default_rng(request.seed).random(len(doubt)), -doubt))
    order = order[request.candidates.allowed(advice.rows[order])]
    groups, turns = -(-request.budget // _PICKS_A_GROUP), np.full(len(doubt), np.inf)
    for number in range(min(groups, len(order))):
        group = order[number::groups][:_SHORTLIST]
        chosen = _settling(advice.covariance(group), doubt[group], -(-request.budget // groups))
        turns[group[chosen]] = np.arange(len(chosen))
    picked = order[np.argsort(turns[order], kind="stable")][: request.budget]
    phrases = [f"the teacher is {p:.0%} sure" for p in advice.probabilities[picked].max(axis=1)]
    how = "The batch holds rows that the teacher and the model doubt, and that stand for many more."
    scores = 1 - np.arange(len(picked)) / max(len(picked), 1)
    return Picks(advice.rows[picked], scores, "teacher", how, phrases)


def _settling(covariance: NDArray[Any], doubt: NDArray[Any], count: int) -> list[int]:
    """Greedily, the rows that most lower the variance, weighed by doubt."""
    doubt = (doubt / doubt.max()).astype(np.float32)
    reach, variances = doubt @ np.square(covariance), np.diag(covariance) + _NOISE
    told = np.zeros((count, len(doubt)), np.float32)
    picked: list[int] = []
    for turn in range(min(count, len(doubt))):
        worth = reach / variances
        worth[picked] = -np.inf
        picked.append(row := int(worth.argmax()))
        # The label takes the outer product of `news` with itself from the covariance.
        news = (covariance[row] - told[:, row] @ told) / np.sqrt(variances[row])
        weighed = doubt * news
        shared = covariance @ weighed - told @ weighed @ told
        reach += news * (news * (weighed @ news) - 2 * shared)
        variances, told[turn] = np.maximum(variances - news**2, _NOISE), news
    return picked
