"""`calibrated-diverse`: likely errors, spread out, free of near-duplicates, from every class."""

import math

import numpy as np

from deepstate.selection.calibration.ranker import Ranker, calibrate
from deepstate.selection.geometry import fit_projection
from deepstate.selection.request import Indices, Picks, Request, Scores
from deepstate.selection.spreading import spread
from deepstate.selection.strategies import calibrated
from deepstate.selection.strategies.uncertainty import gini
from deepstate.selection.traces import Traces

_FEWEST_SHORTLISTED = 10_000
_SHORTLISTED_A_PICK = 4
_SHORTLISTED_A_CLASS = 10
_GROUP_ROWS = 20_000


def _shortlist(request: Request, values: Scores, classes: Indices, hashes: Indices) -> Indices:
    """The best rows, and the best few of each class however low they rank."""
    order = request.candidates.best(values, len(values))
    length = max(_FEWEST_SHORTLISTED, _SHORTLISTED_A_PICK * request.budget)
    if 2 * len(np.unique(hashes[order[:length]])) < len(order[:length]):
        # Copies of a few rows would crowd all others off the list, so they go to the back.
        repeats = np.ones(len(order), dtype=bool)
        repeats[np.unique(hashes[order], return_index=True)[1]] = False
        order = order[np.argsort(repeats, kind="stable")]
    by_class = np.argsort(classes[order], kind="stable")
    ascending = classes[order[by_class]]
    places = np.arange(len(order))
    listed = places < length
    listed[by_class[places - np.searchsorted(ascending, ascending) < _SHORTLISTED_A_CLASS]] = True
    return order[listed]


def _assess(traces: Traces, ranker: Ranker | None) -> tuple[Scores, Scores, Indices, Indices]:
    """Each row's chance of being wrong, its value, its predicted class, and a hash of its state."""
    chances, informative = (gini(traces).clip(0), 1.0) if ranker is None else ranker.assess(traces)
    bits = traces.states.astype(np.float32, copy=False).view(np.int32)
    hashes = bits @ np.random.default_rng(0).integers(2**62, size=bits.shape[1])
    return chances, chances * informative, traces.probabilities.argmax(axis=1), hashes


def by_ranker(request: Request, ranker: Ranker | None) -> Picks:
    """Without a ranker, DeepGini stands in for the chance of an error."""
    candidates = request.candidates
    parts = [_assess(traces, ranker) for traces in candidates]
    chances, values, classes, hashes = map(np.concatenate, zip(*parts, strict=True))
    if request.advice:
        chances = values = calibrated.with_advice(request, chances)
    rows = _shortlist(request, values, classes, hashes)
    project = fit_projection(candidates.take(rows[:_FEWEST_SHORTLISTED]).states)
    points = np.empty((len(rows), project.axes.shape[1]), dtype=np.float32)
    for places, traces in candidates.pieces(rows):
        points[places] = project(traces.states)

    # The cost grows with rows times picks, so a long list is cut into groups of similar rows,
    # each of which offers twice its share.
    groups = math.ceil(len(rows) / _GROUP_ROWS)
    offers, gains = [], []
    for group in np.array_split(np.lexsort((points[:, -1], classes[rows])), groups):
        group = np.sort(group)
        count = min(request.budget, 2 * math.ceil(request.budget / groups))
        chosen, gain = spread(values[rows[group]], points[group], classes[rows[group]], count)
        offers.append(rows[group[chosen]])
        gains.append(gain)
    best = np.argsort(-np.concatenate(gains), kind="stable")[: request.budget]
    picked = np.concatenate(offers)[best]

    phrase = "Gini impurity {:.2f}" if ranker is None else calibrated.PHRASE
    learnt = "DeepGini says which are likely." if ranker is None else calibrated.learnt_from(ranker)
    how = f"The batch holds likely errors that are unlike each other. {learnt}"
    phrases = [phrase.format(value) for value in chances[picked].tolist()]
    return Picks(picked, np.concatenate(gains)[best], "calibrated-diverse", how, phrases)


def pick(request: Request) -> Picks:
    labeled = request.labeled
    ranker = None if labeled is None else calibrate(labeled, request.candidates, request.seed)
    return by_ranker(request, ranker)
