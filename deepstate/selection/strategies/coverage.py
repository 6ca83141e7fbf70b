"""The paper's seven coverage baselines, each named for its criterion and for CTM or CAM."""

import numpy as np

from deepstate.errors import InputError
from deepstate.selection import coverage
from deepstate.selection.covering import first_cover, greedy_cover
from deepstate.selection.request import Hidden, Indices, Picks, Request, highest


def by_own_coverage(request: Request, name: str, counts: Indices) -> Picks:
    """CTM, from the count of items that each row covers."""
    how = "Rows are ranked by how much each covers on its own."
    return highest(request, counts.astype(np.float64), name, how, "covers {:.0f} items")


def by_added_coverage(request: Request, name: str, gains: Indices) -> Picks:
    """CAM, from what each row added to the greedy cover. The rest of the budget is random."""
    draws = np.random.default_rng(request.seed).random(len(gains))
    rows = request.candidates.best(np.where(gains > 0, gains, -draws), request.budget)
    phrases = [
        f"covers {gain} new items" if gain else "drawn at random, with nothing left to cover"
        for gain in gains[rows].tolist()
    ]
    how = "Each row covers most of what was still uncovered; once that is nothing, rows are random."
    return Picks(rows, gains[rows].astype(np.float64), name, how, phrases)


def nc_ctm(request: Request) -> Picks:
    return _own(request, "nc-ctm", coverage.neurons)


def nc_cam(request: Request) -> Picks:
    return _added(request, "nc-cam", coverage.neurons)


def sc_ctm(request: Request) -> Picks:
    return _own(request, "sc-ctm", coverage.jumps)


def sc_cam(request: Request) -> Picks:
    return _added(request, "sc-cam", coverage.jumps)


def hscov_cam(request: Request) -> Picks:
    items = np.concatenate([coverage.peaks(*batch) for batch in _hidden(request)()])
    return by_added_coverage(request, "hscov-cam", first_cover(items, request.candidates))


def bscov_ctm(request: Request) -> Picks:
    return _shared(request, "bscov-ctm", transitions=False)


def btcov_ctm(request: Request) -> Picks:
    return _shared(request, "btcov-ctm", transitions=True)


def _own(request: Request, name: str, criterion: coverage.Criterion) -> Picks:
    return by_own_coverage(request, name, coverage.own_coverage(_hidden(request), criterion))


def _added(request: Request, name: str, criterion: coverage.Criterion) -> Picks:
    masks = (criterion(*batch) for batch in _hidden(request)())
    return by_added_coverage(request, name, greedy_cover(masks, request.candidates, request.budget))


def _shared(request: Request, name: str, *, transitions: bool) -> Picks:
    hidden, training = _hidden(request), request.candidates.training_hidden
    if training is None:
        raise InputError(
            f"The strategy {name} compares candidates with known rows, and there are none. "
            "Give labeled rows, or choose another strategy."
        )
    counts = coverage.shared_with_training(hidden, training, transitions=transitions)
    return by_own_coverage(request, name, counts)


def _hidden(request: Request) -> Hidden:
    if request.candidates.hidden is None:
        raise InputError("A coverage strategy needs hidden states. Choose another strategy.")
    return request.candidates.hidden
