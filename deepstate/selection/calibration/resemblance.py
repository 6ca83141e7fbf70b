"""How far what was learnt from the labeled rows carries over to the pool."""

from dataclasses import dataclass

import numpy as np

from deepstate.selection.calibration.logistic import Array, fit_logistic
from deepstate.selection.features import Matrix

SAMPLE_ROWS = 2000
_HINGES = 48
_PENALTY = 30.0


@dataclass(frozen=True)
class Resemblance:
    """Attributes:
    relevance: (labeled rows,), from 0 to 1: how much the pool holds rows like each.
    novelty: from 0 to 1, the share of the pool's doubtful rows that are unlike the labeled ones.
    """

    relevance: Array
    novelty: float


def resemblance(
    labeled: Matrix, shares: Array, pool: Matrix, uncertainty: Array, rng: np.random.Generator
) -> Resemblance:
    """Learn to tell the two apart; the odds of that are the ratio of their densities.

    Args:
        labeled: (labeled rows, features)
        shares: (labeled rows,), weights by which originals count as much as all their variants.
        pool: (rows, features), a random sample.
        uncertainty: (rows,), how likely each is to matter in a selection.
    """
    both = np.concatenate([labeled, pool])
    both = ((both - both.mean(axis=0)) / (both.std(axis=0) + 1e-4)).clip(-6, 6)
    directions = rng.standard_normal((both.shape[1], _HINGES), dtype=np.float32)
    hinges = np.maximum(both @ directions / both.shape[1] ** 0.5, 0)
    design = np.column_stack([np.ones(len(both), dtype=np.float32), both, hinges])

    known = rng.permutation(len(labeled))[:SAMPLE_ROWS]
    size = min(len(known), len(pool))
    rows = np.concatenate([known, np.arange(len(labeled), len(both))])
    sides = shares[known] / shares[known].sum(), np.full(len(pool), 1 / len(pool))
    penalties = np.append(0.1, np.full(design.shape[1] - 1, _PENALTY))
    fitted = fit_logistic(
        design[rows], rows >= len(labeled), np.concatenate(sides) * size, penalties
    )
    of_labeled, of_pool = np.split(np.exp((design @ fitted).clip(-30, 30)), [len(labeled)])
    # A pool of originals alone, or of variants alone, has a ratio of up to 2 and is not new.
    unexplained = np.maximum(1 - 2 / of_pool, 0)
    novelty = float(np.average(unexplained, weights=uncertainty + 1e-6))
    return Resemblance(np.minimum(of_labeled, 1), novelty)
