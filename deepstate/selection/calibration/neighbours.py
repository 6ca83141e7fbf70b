"""A second opinion on each row: the true labels of labeled rows that end in a similar state.

It is kernel ridge regression over a few hundred landmarks, which plays the part of a vote among
nearest neighbours at a small, fixed cost a row.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from deepstate.selection.features import Matrix, gini
from deepstate.selection.geometry import rbf_kernel
from deepstate.selection.request import Indices, Labeled

# How many of the features say what the neighbours' labels are. The rest describe the region.
VOTES = 4
_LANDMARKS = 768
_GAMMA = 0.35
_RIDGE = 0.15
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class NeighbourVotes:
    landmarks: Matrix
    coefficients: Matrix

    def features(self, points: Matrix, probabilities: Matrix) -> Matrix:
        """(rows, features), for projected states and the model's outputs."""
        # Small blocks stay in the processor's cache.
        blocks = np.split(points, range(_BLOCK_ROWS, len(points), _BLOCK_ROWS))
        fitted = [rbf_kernel(b, self.landmarks, _GAMMA) @ self.coefficients for b in blocks]
        return _features(np.concatenate(fitted), probabilities)


def _features(fitted: Matrix, probabilities: Matrix) -> Matrix:
    classes = probabilities.shape[1]
    predicted = np.arange(len(fitted)), probabilities.argmax(axis=1)
    counted, columns = fitted[:, classes:-1], []
    for votes in (probabilities + fitted[:, :classes], counted.copy()):
        own = votes[predicted]
        votes[predicted] = -np.inf
        columns += [own, own - votes.max(axis=1)]
    return np.column_stack([*columns, fitted[predicted], fitted[:, -1], counted.sum(axis=1)])


def informativeness(features: Matrix) -> Matrix:
    """(rows,), from 0 to 1: how much there is to learn from an error on each row.

    It is high where one other class has the neighbours' vote, or where no known class has. It is
    low where the vote is split among many, as on a picture with nothing left to see.
    """
    rival, unclaimed = features[:, 2] - features[:, 3], 1 - features[:, -1]
    return np.asarray((rival.clip(0) + unclaimed.clip(0)).clip(0, 1))


def fit_neighbours(
    labeled: Labeled, points: Matrix, folds: Indices, rng: np.random.Generator
) -> tuple[NeighbourVotes, Matrix]:
    """The votes, and the labeled rows' own features, each from the folds that it is not in."""
    probabilities = labeled.traces.probabilities
    truth = labeled.labels[:, None] == np.arange(probabilities.shape[1])
    excess_error = labeled.wrong - (1 - probabilities.max(axis=1))
    # Learning the model's residuals too means that, far from all labeled rows, its answer stands.
    targets = np.column_stack([truth - probabilities, truth, excess_error])
    weights = np.maximum(gini(labeled.traces), 0) + 0.1
    count = min(_LANDMARKS, len(points))
    landmarks = points[rng.choice(len(points), count, replace=False, p=weights / weights.sum())]

    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    kernels = [rbf_kernel(points[rows], landmarks, _GAMMA).astype(np.float64) for rows in parts]
    squares = [kernel.T @ kernel for kernel in kernels]
    products = [kernel.T @ targets[rows] for kernel, rows in zip(kernels, parts, strict=True)]
    prior = rbf_kernel(landmarks, landmarks, _GAMMA) + 0.01 * np.eye(count)
    square, product = sum(squares) + _RIDGE * prior, sum(products)

    fitted = np.empty(targets.shape, dtype=np.float32)
    mean = np.zeros((count, targets.shape[1]), dtype=np.float32)
    for fold, rows in enumerate(parts):
        factor = linalg.cho_factor(square - squares[fold], overwrite_a=True, check_finite=False)
        coefficients = linalg.cho_solve(factor, product - products[fold], check_finite=False)
        fitted[rows] = kernels[fold] @ coefficients
        mean += coefficients / len(parts)
    return NeighbourVotes(landmarks, mean), _features(fitted, probabilities)
