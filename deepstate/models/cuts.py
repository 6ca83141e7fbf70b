"""For a model with a sigmoid a class: the probability from which it gives a row each class.

A class raises F1 where its chance is above half of that F1 (Lipton et al. 2014). So a cut is worth
the right answers above it, less that price for each answer above it.
"""

import numpy as np
from scipy.special import expit, logit

from deepstate.models.inputs import Array

USUAL_CUT = 0.5
_CUTS = expit(np.linspace(-3, 3, 61))
# In right answers: what it costs a cut to lie one logit from the usual, or from the common one.
_PULL = 4.0


def fit_cuts(probabilities: Array, targets: Array, prices: Array | float | None = None) -> Array:
    """(classes,), from two arrays of (rows, classes). With few rows they stay close together.

    `prices` has for each class the chance from which an answer is worth giving. By default it is
    what suits micro F1.
    """
    if prices is None:
        prices = half_of_f1(probabilities, targets, axis=None)
    gains = np.array([((probabilities >= cut) * (targets - prices)).sum(axis=0) for cut in _CUTS])
    offsets = logit(_CUTS)[:, None] - logit(np.broadcast_to(prices, targets.shape[1:]))
    shifts = np.linspace(-2, 2, 41)
    worths = np.array([gains - _PULL * (offsets - shift) ** 2 for shift in shifts])
    common = (worths.max(axis=1).sum(axis=1) - _PULL * shifts**2).argmax()
    return np.asarray(_CUTS[worths[common].argmax(axis=0)])


def half_of_f1(probabilities: Array, targets: Array, axis: int | None) -> Array:
    """Of all classes together or, with axis 0, of each. With no rows it is a third."""
    given = probabilities >= USUAL_CUT
    return np.asarray(
        (((given * targets).sum(axis) + 1) / ((given + targets).sum(axis) + 3)).clip(0.15)
    )
