"""How `auto` improves a model that has a teacher: rows that settle the most of the open doubt.

Doubt is a small margin between the two best classes, in the teacher's and the model's blended
answer. Each pick is the row whose label would most lower the teacher's variance over the doubtful
rows (Cohn et al. 1996). So it stands for many of them, and is unlike the rows picked before.
"""

import numpy as np

from deepstate.selection.request import Advice, Picks, Request

_SHORTLIST, _LONGEST = 2000, 2500
_PICKS_A_GROUP = 400
_NOISE = 0.08
P = dict(power=2, own=0.5, short=_SHORTLIST, emph=0.5)


def doubts(advice: Advice) -> np.typing.NDArray[np.float64]:
    """(advised rows,), higher where the answer is less sure and its classes count for more."""
    weighed = advice.probabilities * advice.emphasis ** P["emph"]
    top = np.sort(weighed / weighed.sum(axis=1, keepdims=True), axis=1)[:, -2:]
    stakes = (advice.probabilities @ advice.emphasis) ** P["emph"]
    return np.asarray((1 - top[:, -1] + top[:, 0]) ** P["power"] * stakes + 1e-9, np.float64)


def pick(request: Request, advice: Advice) -> Picks:
    doubt = doubts(advice)
    order = np.argsort(-doubt, kind="stable")
    order = order[request.candidates.allowed(advice.rows[order])]
    groups = -(-request.budget // _PICKS_A_GROUP)
    turns = np.full(len(doubt), np.inf)
    for number in range(groups):
        group = order[number::groups][: P["short"]]
        chosen = _settling(advice.covariance(group), doubt[group], -(-request.budget // groups))
        turns[group[chosen]] = np.arange(len(chosen))
    picked = order[np.argsort(turns[order], kind="stable")][: request.budget]
    phrases = [f"the teacher is {p:.0%} sure" for p in advice.probabilities[picked].max(axis=1)]
    how = "The batch holds rows that the teacher and the model doubt, and that stand for many more."
    return Picks(advice.rows[picked], 1 - np.arange(len(picked)) / len(picked), "teacher", how, phrases)


def _settling(covariance, doubt, count: int) -> list[int]:
    """Greedily, the rows that most lower the variance, weighed by doubt."""
    doubt = (doubt / doubt.max(initial=1e-9)).astype(np.float32)
    reach, variances = doubt @ np.square(covariance), np.diag(covariance) + _NOISE
    told = np.zeros((count, len(doubt)), np.float32)
    worth, picked = doubt ** P["own"], []
    for turn in range(min(count, len(doubt))):
        row = int(np.argmax(np.where(worth > 0, worth * reach / variances, -np.inf)))
        # The label takes the outer product of `news` with itself from the covariance.
        news = (covariance[row] - told[:, row] @ told) / np.sqrt(variances[row])
        weighed = doubt * news
        reach += news * (news * (weighed @ news) - 2 * (covariance @ weighed - told @ weighed @ told))
        variances = np.maximum(variances - news**2, _NOISE)
        told[turn], worth[row] = news, 0
        picked.append(row)
    return picked
