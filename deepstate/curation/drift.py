"""How much of new traffic is unlike what came before. It takes no label and no trained model.

Each row, old or new, is scored from the other folds: by a kernel ridge regression that tells new
from old (a classifier two-sample test), by its distance from the old rows, and by how many of its
neighbours are new. Where few old rows score so high, the excess of new ones is the share.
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
_FOLDS, _RIDGE, _NEIGHBOURS = 5, 1.0, 5
# Of the regression, the distance and the neighbours.
_WEIGHTS = np.array([1, 2, 1])
# Shares of the old rows above a cut. Only the smallest show rows of a kind that did not occur.
_RARE_TAILS, _WIDE_TAILS = (0.01, 0.03, 0.08), (0.15, 0.3)
# New rows must be so many times as common above a cut, and that no likelier by chance than this.
_EXCESS, _FALSE_ALARM = 1.7, 0.005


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
        is_common = news / len(new) > _EXCESS * tail
        return bool(is_common and fisher_exact(table, alternative="greater").pvalue < _FALSE_ALARM)

    def share(tail: float) -> tuple[float, float]:
        """The excess, after its value less two standard errors."""
        found = above(tail)[0] / len(new)
        error = np.sqrt(found * (1 - found) / len(new) + tail * (1 - tail) / len(old))
        return (found - tail - 2 * error) / (1 - tail), (found - tail) / (1 - tail)

    is_clear = any(map(is_beyond_chance, _RARE_TAILS))
    tails = _RARE_TAILS + _WIDE_TAILS if is_clear else _RARE_TAILS
    return Novelty(max(max(map(share, tails))[1], 0.0), is_clear, new)


def _held_out_scores(features: Features, is_new: NDArray[np.bool_], folds: Array) -> Array:
    kernel, learnt = features.similarity(features), np.zeros(len(is_new))
    for fold in np.unique(folds):
        held, rest = folds == fold, folds != fold
        if rest.any():
            own = kernel[np.ix_(rest, rest)] + 1 + _RIDGE * np.eye(rest.sum(), dtype=np.float32)
            targets = (is_new[rest] - is_new[rest].mean()).astype(np.float32)
            coefficients = linalg.cho_solve(linalg.cho_factor(own), targets)
            learnt[held] = (kernel[np.ix_(held, rest)] + 1) @ coefficients
    kernel *= folds[:, None] != folds
    far = -np.partition(kernel[:, ~is_new], -2, axis=1)[:, -2:].mean(axis=1)
    among_new = is_new[np.argpartition(kernel, -_NEIGHBOURS, axis=1)[:, -_NEIGHBOURS:]].mean(axis=1)
    signs = np.column_stack([learnt, far, among_new])
    return np.asarray(signs / (signs.std(axis=0) + 1e-9) @ _WEIGHTS)
