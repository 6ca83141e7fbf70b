"""`gini`, `margin` and `entropy`: how unsure the model's final output is.

Each score takes traces and returns (rows,); higher is less sure.
"""

from dataclasses import replace

import numpy as np

from deepstate.selection.features import gini
from deepstate.selection.request import Picks, Request, Scores, highest
from deepstate.selection.traces import Traces

__all__ = ["entropy", "gini", "margin", "pick_by_entropy", "pick_by_gini", "pick_by_margin"]


def margin(traces: Traces) -> Scores:
    """1 minus the gap between the two most probable classes."""
    top = np.sort(traces.probabilities, axis=1)[:, -2:].astype(np.float64)
    return np.asarray(1 - top[:, -1] + top[:, 0])


def entropy(traces: Traces) -> Scores:
    """Shannon entropy, in nats."""
    shares = traces.probabilities.astype(np.float64)
    return np.asarray(-(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=1))


def pick_by_gini(request: Request) -> Picks:
    how = "Rows are ranked by the Gini impurity of the model's output (DeepGini)."
    scores = request.candidates.scores(_gini_of_sets if request.multi_label else gini)
    return highest(request, scores, "gini", how, "Gini impurity {:.2f}")


def pick_by_margin(request: Request) -> Picks:
    how = "Rows are ranked by how close the two most probable classes are."
    scores = request.candidates.scores(_margin_of_sets if request.multi_label else margin)
    return highest(request, scores, "margin", how, "closeness of the top two classes {:.2f}")


def pick_by_entropy(request: Request) -> Picks:
    how = "Rows are ranked by the entropy of the model's output."
    scores = request.candidates.scores(_entropy_of_sets if request.multi_label else entropy)
    return highest(request, scores, "entropy", how, "entropy {:.2f}")


# Where a row has any number of classes, each set of them is one answer.


def _gini_of_sets(traces: Traces) -> Scores:
    chances = traces.probabilities.astype(np.float64)
    return np.asarray(1 - (chances**2 + (1 - chances) ** 2).prod(axis=1))


def _margin_of_sets(traces: Traces) -> Scores:
    """The second likeliest set differs from the first in the least sure class."""
    sure = np.maximum(traces.probabilities, 1 - traces.probabilities.astype(np.float64))
    return np.asarray(1 - sure.prod(axis=1) * (2 - 1 / sure.min(axis=1)))


def _entropy_of_sets(traces: Traces) -> Scores:
    return entropy(traces) + entropy(replace(traces, probabilities=1 - traces.probabilities))
