"""`badge`: k-means++ over the gradients that rows would give the last layer (Ash et al. 2020)."""

import math

import numpy as np
from numpy.typing import NDArray

from deepstate.selection.request import Indices, Picks, Request, Scores
from deepstate.selection.seeding import seed_centres
from deepstate.selection.traces import Traces

_GROUP_ROWS = 50_000


def _residuals(traces: Traces) -> NDArray[np.float32]:
    """(rows, classes). A row's gradient is the outer product of this and its final state."""
    residuals = traces.probabilities.copy()
    residuals[np.arange(len(traces)), residuals.argmax(axis=1)] -= 1
    return residuals


def _squared_lengths(traces: Traces) -> Scores:
    squares = np.square(_residuals(traces)).sum(axis=1) * np.square(traces.states).sum(axis=1)
    return np.asarray(squares, dtype=np.float64)


def _draw(traces: Traces, parents: Indices, count: int, rng: np.random.Generator) -> Indices:
    residuals, states = _residuals(traces), traces.states
    squares = _squared_lengths(traces).astype(np.float32)

    def distances(rows: Indices | slice, others: Indices) -> NDArray[np.float32]:
        products = states[rows] @ states[others].T
        products *= residuals[rows] @ (-2 * residuals[others].T)
        products += squares[rows, None]
        products += squares[others]
        return products

    return seed_centres(distances, parents, int(squares.argmax()), count, rng)


def pick(request: Request) -> Picks:
    """The score falls from 1 with the order of drawing.

    A pool of more than 50,000 rows is first thinned at random, in proportion to squared gradient
    length, to 50,000 or three times the budget, and drawn from in groups of at most 50,000.
    """
    candidates, rng = request.candidates, np.random.default_rng(request.seed)
    squares = candidates.scores(_squared_lengths)
    order = np.argsort(-squares / rng.exponential(size=len(squares)), kind="stable")
    eligible = order if candidates.eligible is None else order[candidates.eligible[order]]
    shortlist = eligible[: max(_GROUP_ROWS, 3 * request.budget)]
    groups = math.ceil(len(shortlist) / _GROUP_ROWS)
    turns = np.full(len(squares), np.inf)
    for number in range(groups):
        rows = np.sort(shortlist[number::groups])
        parents = rows if candidates.parents is None else candidates.parents[rows].astype(np.int64)
        drawn = _draw(candidates.take(rows), parents, math.ceil(request.budget / groups), rng)
        turns[rows[drawn]] = np.arange(len(drawn))
    # Rows that were not drawn follow, in case duplicates leave the budget unspent.
    order = order[np.argsort(turns[order], kind="stable")]
    picked = order[candidates.allowed(order)[: request.budget]]
    phrases = [f"gradient of length {size:.2f}" for size in np.sqrt(squares[picked]).tolist()]
    how = "Rows are drawn so that their gradients are large and unlike each other (BADGE)."
    return Picks(picked, 1 - np.arange(len(picked)) / len(picked), "badge", how, phrases)
