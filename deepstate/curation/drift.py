"""How much of new traffic is unlike what came before. It takes no label and no trained model.

A kernel ridge regression learns to tell the new rows from the old, and scores each row without
having seen it (Lopez-Paz and Oquab 2017). Where few old rows score so high, the excess of new ones
is the share that is new (Garg et al. 2021).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.stats import fisher_exact

from deepstate.curation.features.space import Features

Array = NDArray[Any]

LEAST_ROWS, MOST_ROWS = 30, 1200
# An alarm takes at least this share of new traffic.
LEAST_SHARE = 0.05
_FOLDS, _RIDGE = 5, 1.0
# Shares of the old rows above a cut. Only the smallest show rows of a kind that did not occur.
_RARE_TAILS, _WIDE_TAILS = (0.01, 0.03, 0.08), (0.15, 0.3)
_FALSE_ALARM = 0.002


@dataclass(frozen=True)
class Novelty:
    """`scores` has one for each new row, the higher the less it is like the old ones."""

    share: float
    is_clear: bool
    scores: Array


def novelty(features: Features, is_new: NDArray[np.bool_], lots: Array) -> Novelty:
    """`lots`, from 0 to 1, divide the rows into folds. Rows that are nearly one share a lot."""
    scores = _held_out_scores(features, is_new, (lots * _FOLDS).astype(int))
    old, new = scores[~is_new], scores[is_new]

    def above(tail: float) -> tuple[int, int]:
        cut = np.quantile(old, 1 - tail)
        return int((new > cut).sum()), int((old > cut).sum())

    def is_beyond_chance(tail: float) -> bool:
        news, olds = above(tail)
        table = [[news, len(new) - news], [olds, len(old) - olds]]
        is_rare = news / len(new) > 2 * tail
        return bool(is_rare and fisher_exact(table, alternative="greater").pvalue < _FALSE_ALARM)

    def share(tail: float) -> tuple[float, float]:
        """The excess, after its value less two standard errors."""
        found = above(tail)[0] / len(new)
        error = np.sqrt(found * (1 - found) / len(new) + tail * (1 - tail) / len(old))
        return (found - tail - 2 * error) / (1 - tail), (found - tail) / (1 - tail)

    is_clear = any(map(is_beyond_chance, _RARE_TAILS))
    tails = _RARE_TAILS + _WIDE_TAILS if is_clear else _RARE_TAILS
    return Novelty(max(max(map(share, tails))[1], 0.0), is_clear, new)


def _held_out_scores(features: Features, is_new: NDArray[np.bool_], folds: Array) -> Array:
    kernel, scores = features.similarity(features) + 1, np.zeros(len(is_new))
    for fold in np.unique(folds):
        held, rest = folds == fold, folds != fold
        if rest.any():
            own = kernel[np.ix_(rest, rest)] + _RIDGE * np.eye(rest.sum(), dtype=np.float32)
            targets = (is_new[rest] - is_new[rest].mean()).astype(np.float32)
            scores[held] = kernel[np.ix_(held, rest)] @ linalg.cho_solve(
                linalg.cho_factor(own), targets
            )
    return scores
