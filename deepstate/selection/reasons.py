"""Why a row was picked, in words."""

from collections.abc import Sequence

import numpy as np

from deepstate.selection.request import Picks, Request
from deepstate.selection.sequences import label_sequences
from deepstate.selection.traces import Traces

_RUNS_SHOWN = 6


def reasons(request: Request, picks: Picks, classes: Sequence[str] | None) -> list[str]:
    """For each pick: what its score means, the model's answer, and its label sequence."""
    lines = list(picks.phrases)
    for places, traces in request.candidates.pieces(picks.indices):
        if not traces.probabilities.size:  # The model is no classifier.
            continue
        known = list(classes or ())
        names = known + [str(c) for c in range(len(known), traces.probabilities.shape[1])]
        answers = _answers(traces, names, request.multi_label)
        paths = _paths(traces, names, request.confidence)
        for place, answer, path in zip(places.tolist(), answers, paths, strict=True):
            lines[place] += f"; {answer}{path}"
    return lines


def _answers(traces: Traces, names: Sequence[str], multi_label: bool) -> list[str]:
    form = (
        "ranks first {} ({:.0%}), then {} ({:.0%})"
        if multi_label
        else "predicts {} ({:.0%}) over {} ({:.0%})"
    )
    top = np.argsort(-traces.probabilities, axis=1, kind="stable")[:, :2]
    shares = np.take_along_axis(traces.probabilities, top, axis=1)
    return [
        form.format(names[labels[0]], share[0], names[labels[-1]], share[-1])
        for labels, share in zip(top.tolist(), shares.tolist(), strict=True)
    ]


def _paths(traces: Traces, names: Sequence[str], confidence: float) -> list[str]:
    """Each label sequence with its repeats folded, such as "7 (x5) > 3 > 8 (x2)"."""
    runs = label_sequences(traces, confidence)
    words = [
        names[label] if size == 1 else f"{names[label]} (x{size})"
        for label, size in zip(runs.labels.tolist(), runs.sizes.tolist(), strict=True)
    ]
    paths, start = [], 0
    stops = np.cumsum(np.bincount(runs.rows)).tolist()
    for stop, steps in zip(stops, traces.lengths.tolist(), strict=True):
        shown = words[start:stop]
        if len(shown) > _RUNS_SHOWN:
            shown = ["...", *shown[-_RUNS_SHOWN:]]
        paths.append(f"; label sequence {' > '.join(shown)}" if steps > 1 else "")
        start = stop
    return paths
