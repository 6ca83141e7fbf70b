"""Logistic regression with an offset and a penalty for each column, which scikit-learn lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Array = NDArray[Any]

_MOST_STEPS = 25


def fit_logistic(
    design: Array, targets: Array, weights: Array, penalties: Array, offset: Array | float = 0.0
) -> Array:
    """(columns,): the coefficients c for the log odds `offset + design @ c`, by Newton's method.

    `design` is (rows, columns). The loss is the weighted log loss plus sum(penalties * c^2) / 2.
    """

    def loss(coefficients: Array) -> float:
        odds = offset + design @ coefficients.astype(design.dtype)
        misfit = weights @ (np.logaddexp(0, odds) - targets * odds)
        return float(misfit + penalties @ coefficients**2 / 2)

    coefficients = np.zeros(design.shape[1])
    current = loss(coefficients)
    for _ in range(_MOST_STEPS):
        chances = expit(offset + design @ coefficients.astype(design.dtype))
        scaled = design * np.sqrt(weights * chances * (1 - chances)).astype(design.dtype)[:, None]
        misses = (weights * (targets - chances)).astype(design.dtype)
        slope = misses @ design - penalties * coefficients
        step = np.linalg.solve(scaled.T @ scaled + np.diag(penalties), slope)
        while slope @ step > 1e-3 and (lower := loss(coefficients + step)) > current:
            step /= 2
        if slope @ step <= 1e-3:
            break
        coefficients, current = coefficients + step, lower
    return coefficients
