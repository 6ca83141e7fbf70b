"""Distances between rows, by their final states."""

from dataclasses import dataclass

import numpy as np

from deepstate.selection.features import Matrix

_DIMENSIONS = 96
_WIDEST = 512
_POWER = 0.35


@dataclass(frozen=True)
class Projection:
    """Maps states (rows, width) to points (rows, at most 96) whose mean square length is 1."""

    mean: Matrix
    axes: Matrix

    def __call__(self, states: Matrix) -> Matrix:
        return (states - self.mean) @ self.axes


def fit_projection(states: Matrix) -> Projection:
    """Principal components, partly whitened: the strongest only repeat the model's own answer."""
    mean, width = states.mean(axis=0), states.shape[1]
    centred, sketch = states - mean, None
    if width > _WIDEST:
        sketch = np.random.default_rng(0).standard_normal((width, _WIDEST), dtype=np.float32)
        centred = centred @ sketch
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(states))
    variances, axes = np.maximum(variances[-_DIMENSIONS:], 0), axes[:, -_DIMENSIONS:]
    scales = (variances + 0.01 * variances.mean() + 1e-30) ** -_POWER
    axes = axes * scales / (np.sqrt(variances @ scales**2) or scales.max())
    return Projection(mean, (axes if sketch is None else sketch @ axes).astype(np.float32))


def rbf_kernel(points: Matrix, others: Matrix, gamma: float) -> Matrix:
    """(points, others): exp(-gamma * squared distance)."""

    def extended(rows: Matrix, first: bool) -> Matrix:
        halves, ones = -np.einsum("ij,ij->i", rows, rows) / 2, np.ones(len(rows), np.float32)
        return np.column_stack([rows, halves, ones] if first else [rows, ones, halves])

    # With two more columns, one matrix product gives the whole exponent.
    exponents = extended(points, True) @ (np.float32(2 * gamma) * extended(others, False).T)
    # Far pairs would give subnormal numbers, with which processors are very slow.
    np.clip(exponents, -30, 0, out=exponents)
    return np.exp(exponents, out=exponents)
