"""`calibrated`: rows by the learnt chance that the model is wrong on them."""

import logging

import numpy as np
from scipy.special import expit, logit

from deepstate.selection.calibration.ranker import Ranker, calibrate
from deepstate.selection.request import Picks, Request, Scores, highest
from deepstate.selection.strategies import uncertainty

log = logging.getLogger(__name__)

PHRASE = "{:.0%} likely to be wrong"
_NOTABLE_NOVELTY = 0.15
_TEACHER_WEIGHT = 0.75


def learnt_from(ranker: Ranker) -> str:
    """What the ranker learnt from, and what held it back, in a sentence or two."""
    labeled = ranker.evidence.labeled
    labels, rows = int(labeled.parents.max()) + 1, len(labeled.labels)
    variants = f" and {rows - labels:,} variants of them" if rows > labels else ""
    words = (
        f"The chance of an error was learnt from {labels:,} labeled rows{variants}, "
        f"of which the model gets {labeled.wrong.sum():,} wrong."
    )
    if ranker.novelty > _NOTABLE_NOVELTY:
        return f"{words} Much of the pool is unlike them, so the order stays near DeepGini's."
    if ranker.trust < 0.5:
        return f"{words} They say little beyond DeepGini, so the order stays near its order."
    return words


def with_advice(request: Request, chances: Scores) -> Scores:
    """(rows,): the chances of an error, joined in logits with the teacher's disagreement.

    A variant is held to the teacher's answer for its parent.
    """
    advice, candidates = request.advice, request.candidates
    if advice is None:
        return chances
    parents = np.arange(len(chances)) if candidates.parents is None else candidates.parents
    places = np.full(parents.max() + 1, -1)
    places[parents[advice.rows]] = np.arange(len(advice.rows))
    rows = np.flatnonzero(places[parents] >= 0)
    predicted = candidates.scores(lambda traces: traces.probabilities.argmax(axis=1)).astype(int)
    support = advice.probabilities[places[parents[rows]], predicted[rows]]
    logits = logit(np.clip([1 - support, chances[rows]], 1e-6, 1 - 1e-6))
    joined = chances.copy()
    joined[rows] = expit(_TEACHER_WEIGHT * logits[0] + (1 - _TEACHER_WEIGHT) * logits[1])
    return joined


def by_ranker(request: Request, ranker: Ranker | None) -> Picks:
    """Without a ranker, DeepGini stands in for the chance of an error."""
    scores = with_advice(request, request.candidates.scores(ranker or uncertainty.gini))
    how = [learnt_from(ranker)] if ranker else []
    if request.advice:
        how.append("The teacher's disagreement with the model counts most.")
    return highest(request, scores, "calibrated", " ".join(how), PHRASE)


def pick(request: Request) -> Picks:
    labeled = request.labeled
    if labeled is None and request.advice is None:
        log.warning("The strategy calibrated has no labeled rows to learn from, so gini picks.")
        return uncertainty.pick_by_gini(request)
    ranker = calibrate(labeled, request.candidates, request.seed) if labeled else None
    return by_ranker(request, ranker)
