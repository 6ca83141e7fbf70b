"""The benchmark's plots: one panel for each subject."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deepstate.benchmark.plots import COLOURS, GREY, tidy
from deepstate.benchmark.summary import interval
from deepstate.selection.options import COVERAGE
from perf.benchmark.paper.results import Results
from perf.benchmark.paper.subjects import RETRAINED

_MOST_COLUMNS = 4


def _panels(
    results: Sequence[Results], draw: Callable[[Axes, Results], None], x: str, y: str = ""
) -> Figure:
    columns = min(len(results), _MOST_COLUMNS)
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(3 * columns + 2, 3 * rows + 0.5), layout="constrained")
    for place, result in enumerate(results):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.set_title(result.subject.title, fontsize=11)
        draw(axes, result)
        tidy(axes)
        if not y and place % columns:
            axes.tick_params(labelleft=False)
    figure.supxlabel(x, fontsize=11)
    if y:
        figure.supylabel(y, fontsize=11)
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside right center", frameon=False, fontsize=9)
    return figure


def plot_detection(results: Sequence[Results]) -> Figure:
    names = ("random", *COVERAGE, "deepstate", "badge", "gini", "calibrated")

    def draw(axes: Axes, result: Results) -> None:
        for place, name in enumerate(names):
            line = {"color": COLOURS.get(name, "#808080"), "linewidth": 1.4}
            parts: Any = {f"{part}props": line for part in ("box", "whisker", "cap", "median")}
            rates = result.rates(name)
            axes.boxplot(
                rates,
                positions=[place],
                widths=0.6,
                whis=(0, 100),
                orientation="horizontal",
                **parts,
            )
        axes.set_yticks(range(len(names)), names)
        axes.set_xlim(left=0)

    return _panels(results, draw, "Bug detection rate at a budget of 10%, over the candidate sets")


def plot_inclusiveness(results: Sequence[Results]) -> Figure:
    others = [name for name in COVERAGE if name not in COLOURS]
    shown = ("perfect", "calibrated", "gini", "deepstate", "hscov-cam", "random")

    def draw(axes: Axes, result: Results) -> None:
        for name in (*shown, *others):
            curve = result.lines(name).groupby("budget")["inclusiveness"].mean()
            label = name if name in shown else "other coverage" if name == others[0] else None
            axes.plot(
                curve,
                ":" if name == "perfect" else "-",
                color=COLOURS.get(name, "#555555" if name == "perfect" else GREY),
                linewidth=1.6 if name in shown else 0.7,
                zorder=3 if name in shown else 2,
                label=label,
            )
        axes.set(xlim=(0, 40), ylim=(0, 1.02))

    return _panels(results, draw, "Budget, in percent of the candidates", "Share of errors found")


def plot_retraining(results: Sequence[Results]) -> Figure:
    names = ("all rows", *RETRAINED)

    def draw(axes: Axes, result: Results) -> None:
        means = [interval(result.gains(name))[0] for name in names]
        axes.barh(names, means, color=[COLOURS.get(name, GREY) for name in names], alpha=0.75)
        for place, name in enumerate(names):
            gains = result.gains(name)
            axes.plot(gains, np.full(len(gains), place), "o", color="#333333", markersize=3)

    return _panels(results, draw, "Points of mixed accuracy gained; a dot is one seed")
