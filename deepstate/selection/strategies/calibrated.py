"""`calibrated`: rows by the learnt chance that the model is wrong on them."""

import logging

from deepstate.selection.calibration.chances import Ranker, calibrate
from deepstate.selection.request import Picks, Request, highest
from deepstate.selection.strategies import uncertainty

log = logging.getLogger(__name__)

PHRASE = "{:.0%} likely to be wrong"
_NOVELTY_WORTH_A_WORD = 0.15


def learnt_from(ranker: Ranker) -> str:
    """What the ranker learnt from, and what held it back, in a sentence or two."""
    labeled = ranker.evidence.labeled
    labels, rows = int(labeled.parents.max()) + 1, len(labeled.labels)
    variants = f" and {rows - labels:,} variants of them" if rows > labels else ""
    words = (
        f"The chance of an error was learnt from {labels:,} labeled rows{variants}, "
        f"of which the model gets {labeled.wrong.sum():,} wrong."
    )
    if ranker.novelty > _NOVELTY_WORTH_A_WORD:
        return f"{words} Much of the pool is unlike them, so the order stays near DeepGini's."
    if ranker.trust < 0.5:
        return f"{words} They say little beyond DeepGini, so the order stays near its order."
    return words


def by_ranker(request: Request, ranker: Ranker) -> Picks:
    scores = request.candidates.scores(ranker)
    return highest(request, scores, "calibrated", learnt_from(ranker), PHRASE)


def pick(request: Request) -> Picks:
    if request.labeled is None:
        log.warning("The strategy calibrated has no labeled rows to learn from, so gini picks.")
        return uncertainty.pick_by_gini(request)
    return by_ranker(request, calibrate(request.labeled, request.candidates, request.seed))
