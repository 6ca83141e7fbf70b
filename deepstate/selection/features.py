"""A trace as a few numbers, from which the chance of an error can be learnt."""

import numpy as np
from numpy.typing import NDArray

from deepstate.selection.sequences import label_sequences
from deepstate.selection.traces import Traces

Matrix = NDArray[np.float32]

_CHECKPOINTS = np.array([0.25, 0.5, 0.7, 0.85])


def gini(traces: Traces) -> NDArray[np.float64]:
    """1 - sum(p^2), the score of DeepGini (Feng et al. 2020)."""
    shares = traces.probabilities.astype(np.float64)
    # Summed from the other classes, so that rows whose top probability rounds to 1 keep an order.
    shares[np.arange(len(shares)), shares.argmax(axis=1)] = 0
    rest = shares.sum(axis=1)
    return np.asarray(rest * (2 - rest) - np.einsum("ij,ij->i", shares, shares))


def gini_logits(traces: Traces) -> NDArray[np.float64]:
    """(rows,): a first guess at the logits of an error, in the same order as DeepGini."""
    impurity = np.clip(gini(traces), 1e-40, 1)
    # A model's certainty runs far past what errors could bear out, so the tail is squeezed.
    return np.asarray(5 * np.arcsinh((np.log(impurity) - np.log(1.05 - impurity)) / 7) - 0.3)


def trace_features(traces: Traces) -> Matrix:
    """(rows, features): the shape of the final output, and how the model came to it."""
    top = np.sort(traces.probabilities, axis=1)[:, :-4:-1]
    rows, lengths = np.arange(len(traces)), traces.lengths
    steps = np.arange(1, traces.labels.shape[1] + 1, dtype=np.float32)
    # Two means over the real steps: a plain one, and one that weighs step t by t squared.
    weights = np.stack([np.ones_like(steps), steps**2], axis=1)
    totals = np.cumsum(weights, axis=0)[lengths - 1]
    agrees = traces.labels == traces.probabilities.argmax(axis=1)[:, None]
    series = (traces.support, traces.confidences, traces.movement, agrees.astype(np.float32))
    checkpoints = rows[:, None], ((lengths[:, None] - 1) * _CHECKPOINTS).astype(np.intp)
    columns = [
        top[:, :2],
        np.log(top[:, [1, -1]] + 1e-7),
        (traces.probabilities * np.log(traces.probabilities + 1e-9)).sum(axis=1),
        np.sqrt(label_sequences(traces).changing_rates()),
        *(values @ weights / totals for values in series),
        traces.support[checkpoints],
        traces.confidences[checkpoints],
        traces.support[rows, np.maximum(lengths - 2, 0)],
        traces.support.max(axis=1),
        np.sqrt(traces.movement[rows, lengths - 1]),
        np.log(lengths),
        np.sqrt(np.einsum("ij,ij->i", traces.states, traces.states)),
    ]
    return np.column_stack([column.astype(np.float32) for column in columns])
