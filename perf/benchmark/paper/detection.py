"""RQ1 and RQ2: how many of the model's errors each strategy finds, also under unseen shift."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deepstate.models.opening import adopt
from deepstate.selection.choose import find_strategy
from deepstate.selection.options import COVERAGE
from deepstate.selection.request import (
    Candidates,
    Indices,
    Labeled,
    Request,
    copies_for,
    with_variants,
)
from deepstate.selection.traces import concat_traces
from perf.benchmark.paper.baselines import Baselines
from perf.benchmark.paper.metrics import bug_detection_rate, inclusiveness
from perf.benchmark.paper.training import Trained

# What joins the original test rows in a candidate set.
PROTOCOLS = ("augmented", "shifted", "clean")
FEW_LABELS = (100, 500)
BUDGETS = range(1, 41)
_SET_SHARE = 0.3
_SETS_A_DRAW = 3
_DRAWN_FROM = 2000
_LABEL_FREE = ("random", "deepstate", "gini", "margin", "entropy")


def _candidate_sets(count: int, seed: int) -> dict[str, Indices]:
    """Rows of the original, augmented and shifted test sets, laid end to end."""
    rng, size = np.random.default_rng(seed), round(_SET_SHARE * count)
    first, second = rng.permutation(count), rng.permutation(count)[:size]
    sets = {
        "augmented": np.concatenate([first[:size], count + second]),
        "shifted": np.concatenate([first[:size], 2 * count + second]),
        "clean": first[: 2 * size],
    }
    # Ties go by position, which must not tell originals from the rest.
    return {protocol: rng.permutation(rows) for protocol, rows in sets.items()}


def _label_draws(trained: Trained) -> Iterator[dict[str, Labeled]]:
    """For each candidate set, the labeled rows by their count. The small ones are drawn anew."""
    part, everything = trained.corpus.calibration, trained.calibration()
    copies = [adopt(trained.model).trace(x[:_DRAWN_FROM]) for x in (part.inputs, *part.augmented)]
    rng = np.random.default_rng(0)
    while True:
        draws = {"all": everything}
        for count in FEW_LABELS:
            rows = rng.permutation(len(copies[0]))[:count]
            drawn = [copy.take(rows) for copy in copies[: 1 + copies_for(count)]]
            draws[str(count)] = with_variants(drawn, part.labels[rows])
        yield from [draws] * _SETS_A_DRAW


def _orders(
    request: Request, protocol: str, draws: dict[str, Labeled]
) -> Iterator[tuple[str, str, Indices]]:
    """Strategy, count of labels, and its picks. Every strategy's picks for a smaller budget are
    the head of those for a larger one."""
    for strategy in _LABEL_FREE:
        yield strategy, "none", find_strategy(strategy)(request).indices
    for labels, labeled in draws.items():
        informed = replace(request, labeled=labeled)
        picks = find_strategy("auto")(informed)
        yield "auto", labels, picks.indices
        if picks.strategy != "calibrated":
            picks = find_strategy("calibrated")(informed)
        yield "calibrated", labels, picks.indices
    if protocol == "augmented":
        yield "badge", "none", find_strategy("badge")(request).indices
        informed = replace(request, labeled=draws["all"])
        yield "calibrated-diverse", "all", find_strategy("calibrated-diverse")(informed).indices


def measure_detection(trained: Trained, sets: int) -> pd.DataFrame:
    """One line for each protocol, candidate set, strategy, count of labels and budget (in %)."""
    model, test = trained.model, trained.corpus.test
    versions = [test.inputs, test.augmented[0], test.shifted]
    traces = concat_traces([adopt(model).trace(inputs) for inputs in versions])
    errors = traces.probabilities.argmax(axis=1) != np.tile(test.labels, len(versions))
    baselines = Baselines(model, np.concatenate(versions[:2]), trained.corpus.train.inputs)

    lines: list[tuple[Any, ...]] = []
    for number, draws in zip(range(sets), _label_draws(trained), strict=False):
        for protocol, rows in _candidate_sets(len(test.labels), number).items():
            counts = {budget: max(round(budget * len(rows) / 100), 1) for budget in BUDGETS}
            request = Request(Candidates([traces.take(rows)]), counts[BUDGETS[-1]], seed=number)
            wrong = errors[rows]
            orders = [("perfect", "none", np.argsort(~wrong)), *_orders(request, protocol, draws)]
            if protocol == "augmented":
                orders += [(s, "none", baselines.pick(s, request, rows).indices) for s in COVERAGE]
            for strategy, labels, order in orders:
                for budget in BUDGETS if protocol == "augmented" else (10,):
                    head = order[: counts[budget]]
                    found = bug_detection_rate(head, wrong), inclusiveness(head, wrong)
                    lines.append((protocol, number, strategy, labels, budget, *found))
    columns = ["protocol", "set", "strategy", "labels", "budget", "rate", "inclusiveness"]
    return pd.DataFrame(lines, columns=columns)
