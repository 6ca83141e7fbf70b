"""The report's tables. Each has a line for each subject, and a function for each column."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from deepstate.selection.options import COVERAGE
from perf.benchmark.paper.published import PUBLISHED
from perf.benchmark.paper.results import Results
from perf.benchmark.paper.subjects import RETRAINED, RETRAINING_BUDGET
from perf.benchmark.summary import figure, markdown, matching_budget, with_interval

Columns = dict[str, Callable[[Results], str]]

_RIVALS = ("gini", "margin", "entropy", "badge")
_POOLS = {
    "augmented": "Augmented candidates",
    "shifted": "Unseen shift",
    "clean": "Original test rows alone",
}


def _rate(strategy: str, results: Results, budget: int = 10, protocol: str = "augmented") -> str:
    return with_interval(results.rates(strategy, protocol, budget=budget))


def _rates(strategies: Sequence[str], budget: int = 10) -> Columns:
    return {name: partial(_rate, name, budget=budget) for name in strategies}


def _lead(strategy: str, protocol: str, labels: str, results: Results) -> str:
    return with_interval(results.leads(strategy, protocol, labels), signed=True)


def _inclusiveness(strategy: str, budget: int, results: Results) -> str:
    lines = results.lines(strategy)
    return with_interval(lines.loc[lines["budget"] == budget, "inclusiveness"])


def _gain(strategy: str, on: str, results: Results) -> str:
    return with_interval(results.gains(strategy, on), 2, signed=True)


def _published(column: str, results: Results) -> str:
    return figure(PUBLISHED[column].get(results.subject.title, np.nan), 2)


def times_random(results: Results) -> float:
    """The default's gain over random's. NaN where random gains too little to divide by."""
    random = results.gains("random").mean()
    return float(results.gains("auto").mean() / random) if random >= 0.5 else np.nan


def matches_random_at(results: Results) -> str:
    """The budget at which the default gains what random gains at the full budget."""
    budgets = [*results.subject.effort.budgets, RETRAINING_BUDGET]
    if len(budgets) == 1:
        return "-"
    gains = [results.gains("auto", budget=budget).mean() for budget in budgets]
    budget = matching_budget(budgets, gains, results.gains("random").mean())
    if np.isnan(budget):
        return f"over {budgets[-1]}%"
    return f"{budgets[0]}% or less" if budget == budgets[0] else f"{budget:.1f}%"


def _detection() -> Iterator[tuple[str, Columns]]:
    yield (
        "Subjects",
        {
            "Training rows": lambda r: f"{r.facts['train']:,.0f}",
            "Calibration labels": lambda r: f"{r.facts['calibration']:,.0f}",
            "Test rows": lambda r: f"{r.facts['test']:,.0f}",
            "Accuracy": lambda r: f"{r.facts['clean']:.1f}%",
            "On augmented rows": lambda r: f"{r.facts['augmented']:.1f}%",
        },
    )
    reproduced: Columns = {}
    for name in ("random", "hscov-cam", "deepstate"):
        reproduced |= {name: partial(_rate, name), f"{name}, paper": partial(_published, name)}
    yield (
        "RQ1: bug detection rate at 10%, beside the paper's",
        reproduced
        | {
            "deepstate at 20%": partial(_rate, "deepstate", budget=20),
            "at 20%, paper": partial(_published, "deepstate at 20%"),
        },
    )
    for budget in (10, 20):
        ours = ("calibrated-diverse", "calibrated", "auto", "perfect")
        yield (
            f"RQ1: bug detection rate at {budget}%",
            _rates(("deepstate", *_RIVALS, *ours), budget),
        )
        yield f"RQ1: the coverage baselines at {budget}%", _rates(("random", *COVERAGE), budget)
    yield (
        "RQ1: `calibrated` against DeepGini at 10%",
        {
            "Lead": partial(_lead, "calibrated", "augmented", "all"),
            "Share of the way to perfect": lambda r: figure(r.closed(), 2),
            **_rates(("gini", "calibrated")),
            "gini, DeepVec study": partial(_published, "later gini"),
            "DeepVec, DeepVec study": partial(_published, "later DeepVec"),
        },
    )
    shown = ("random", "hscov-cam", "deepstate", "gini", "calibrated", "perfect")
    yield "RQ2: inclusiveness at 20%", {name: partial(_inclusiveness, name, 20) for name in shown}
    for protocol, pool in _POOLS.items():
        rates: Columns = {
            name: partial(_rate, name, protocol=protocol)
            for name in ("random", "deepstate", "gini")
        }
        yield (
            f"{pool}: rates at 10%, and the lead over gini by count of labels",
            rates
            | {
                f"{name}, {labels}": partial(_lead, name, protocol, labels)
                for name in ("auto", "calibrated")
                for labels in ("100", "500", "all")
            },
        )


def _guidance() -> Iterator[tuple[str, Columns]]:
    for on in ("mixed", "augmented", "clean"):
        gains: Columns = {name: partial(_gain, name, on) for name in (*RETRAINED, "all rows")}
        yield f"RQ3: points of accuracy gained on the {on} test set", gains
    yield (
        "RQ3: `auto` against random, and the paper's gains",
        {
            "Times random's gain": lambda r: figure(times_random(r), 2),
            f"Matches random's {RETRAINING_BUDGET}% at": matches_random_at,
            **{
                f"{name}, paper": partial(_published, f"gain of {name}")
                for name in ("random", "deepstate", "all rows")
            },
        },
    )


def tables(results: Sequence[Results]) -> Iterator[tuple[str, str]]:
    """Each table's title and its Markdown."""
    for title, columns in [*_detection(), *(_guidance() if len(results[0].guidance) else ())]:
        lines = [[r.subject.title, *(cell(r) for cell in columns.values())] for r in results]
        yield title, markdown(["Subject", *columns], lines)
