"""Logistic regression with an offset and a penalty for each column, which scikit-learn lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Array = NDArray[Any]

_MOST_STEPS = 25


def log_loss(logits: Array, targets: Array) -> Array:
    """(rows,)"""
    return np.asarray(np.logaddexp(0, logits) - targets * logits)


def fit_logistic(
    design: Array, targets: Array, weights: Array, penalties: Array, offset: Array | float = 0.0
) -> Array:
    """(columns,): the coefficients c for the logits `offset + design @ c`, by Newton's method.

    `design` is (rows, columns). The loss is the weighted log loss plus sum(penalties * c^2) / 2.
    """

    def loss(coefficients: Array) -> float:
        logits = offset + design @ coefficients.astype(design.dtype)
        return float(weights @ log_loss(logits, targets) + penalties @ coefficients**2 / 2)

    coefficients = np.zeros(design.shape[1])
    current = loss(coefficients)
    for _ in range(_MOST_STEPS):
        probabilities = expit(offset + design @ coefficients.astype(design.dtype))
        curvatures = weights * probabilities * (1 - probabilities)
        scaled = design * np.sqrt(curvatures).astype(design.dtype)[:, None]
        residuals = (weights * (targets - probabilities)).astype(design.dtype)
        gradient = residuals @ design - penalties * coefficients
        step = np.linalg.solve(scaled.T @ scaled + np.diag(penalties), gradient)
        while gradient @ step > 1e-3 and (lower := loss(coefficients + step)) > current:
            step /= 2
        if gradient @ step <= 1e-3:
            break
        coefficients, current = coefficients + step, lower
    return coefficients
