"""`deepstate compare` on held-out rows: which strategy finds the most errors?"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from deepstate.api.select import Tracer
from deepstate.api.select_files import trace_with_copies
from deepstate.benchmark import plots
from deepstate.benchmark.backtest import DEFAULT, Replay, mean_and_margin, replay, verdict
from deepstate.benchmark.summary import write_csv
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError
from deepstate.models.checks import class_numbers
from deepstate.models.model import Model
from deepstate.selection.choose import find_strategy
from deepstate.selection.options import UNTRACED, check_budget
from deepstate.selection.request import with_variants

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """What to compare. None stands for the default, which differs for rounds and for errors."""

    strategies: Sequence[str]
    rounds: int
    budget: float | None
    repeats: int | None
    seed: int | None
    out: Path

    def __post_init__(self) -> None:
        for strategy in self.strategies:
            find_strategy(strategy)


def count_errors(classifier: Model, rows: Rows, asked: Comparison) -> dict[str, Any]:
    """Write compare.csv and compare.png, and return the result as plain values."""
    if classifier.multi_label:
        raise InputError("With data.multi_label, compare whole rounds: give --truth and --future.")
    budget, out = check_budget(asked.budget or 0.1), asked.out
    repeats, seed = asked.repeats or 10, asked.seed or 0
    if not len(rows):
        raise InputError(
            "No labeled row is held out from the model, so there are no errors to count. "
            "Play whole rounds instead, with --truth and --future."
        )
    tracer = Tracer(classifier, "auto")
    traces = trace_with_copies(tracer, rows, seed)
    names = asked.strategies or [name for name in DEFAULT if tracer.traced or name in UNTRACED]
    log.info("Replaying labeling %d times on %s rows.", repeats, f"{len(rows):,}")
    result = replay(
        with_variants(traces, class_numbers(classifier.classes, rows)),
        list(dict.fromkeys(["random", *names])),
        budget,
        repeats=repeats,
        seed=seed,
        hidden=lambda positions: classifier.hidden_states(rows.take(positions)),
        traced=tracer.traced,
    )
    table = _table(result)
    write_csv(out / "compare.csv", table)
    plots.save(_plot(result, table), out / "compare.png")
    return {
        "labeled_rows": len(rows),
        "pool_rows": result.pool_rows,
        "budget": result.budget,
        "repeats": repeats,
        "errors_in_pool": float(result.errors.mean()),
        "strategies": table.to_dict("records"),
        "verdict": verdict(result),
        "plot": str(out / "compare.png"),
    }


def _table(result: Replay) -> pd.DataFrame:
    figures = {"errors_found": result.at_budget, "labels_saved": result.labels_saved}
    table = pd.DataFrame({"strategy": list(result.found)})
    for column, figure in figures.items():
        table[[column, f"{column}_margin"]] = [mean_and_margin(figure(n)) for n in result.found]
    return table.sort_values("errors_found", ascending=False, kind="stable").round(2)


def _plot(result: Replay, table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    curves, bars = figure.subplots(1, 2, width_ratios=[3, 2])
    names = table["strategy"].tolist()
    colours = [plots.COLOURS.get(name, plots.GREY) for name in names]
    for name, colour in zip(names, colours, strict=True):
        found = np.append(0, result.found[name].mean(axis=0))
        curves.plot(found, "--" if name == "auto" else "-", color=colour, label=name)
    curves.axvline(result.budget, color=plots.GREY, linestyle=":", label="budget")
    curves.set(xlabel=f"Rows labeled, of {result.pool_rows:,}", ylabel="Errors found")
    curves.margins(0, 0.02)
    curves.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    bars.barh(
        names, table["errors_found"], xerr=table["errors_found_margin"], color=colours, alpha=0.75
    )
    bars.invert_yaxis()
    bars.set(xlabel=f"Errors found in {result.budget:,} rows, with 95% intervals", xlim=(0, None))
    for axes in (curves, bars):
        plots.tidy(axes)
    return figure
