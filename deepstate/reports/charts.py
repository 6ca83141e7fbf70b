"""The report's charts over the rounds, each an SVG picture in a data URI."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from deepstate.curation.measure import wilson
from deepstate.reports.progress import Outcome
from deepstate.workspace.traffic.figures import Field

# A picture cannot see the page's theme, so these read on light and on dark.
_BLUE, _GREEN, _GREY = "#3b82f6", "#10a37f", "#7c8aa0"
_MOST_BARS = 12
_TICK_STEPS = (1, 2, 5, 10)
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": _GREY,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.alpha": 0.25,
    "grid.color": _GREY,
    "legend.frameon": False,
    "svg.hashsalt": "deepstate",
    "text.color": _GREY,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "ytick.left": False,
}


def traffic_chart(first: Field | None, outcomes: Sequence[Outcome], current: int) -> str | None:
    """Each model's error on the pool, as it was last measured."""
    fields = [f for f in (first, *(o.field for o in outcomes)) if f and f.error.labels]
    if not fields:
        return None
    served = {0, current, *(outcome.serving for outcome in outcomes)}
    with _chart("model") as (figure, axes):
        for name, color, models in (
            ("in use", _BLUE, {current}),
            ("used before", _GREEN, served - {current}),
            ("never used", _GREY, {field.model for field in fields} - served),
        ):
            if own := {field.model: field.error for field in fields if field.model in models}:
                errors = own.values()
                axes.vlines(list(own), [e.low for e in errors], [e.high for e in errors], color)
                axes.plot(list(own), [e.estimate for e in errors], "o", color=color, label=name)
        axes.set_ylim(bottom=0)
        axes.set_xlim(-0.5, fields[-1].model + 0.5)
        return _uri(figure)


def errors_chart(outcomes: Sequence[Outcome]) -> str | None:
    """The share of errors among each round's picks, and in its random share."""
    outcomes = [outcome for outcome in outcomes if outcome.picked.rows]
    if not outcomes:
        return None
    picked = {o.number: o.picked.errors / o.picked.rows for o in outcomes}
    drawn = {o.number: o.sampled for o in outcomes if o.sampled.rows}
    with _chart("round") as (figure, axes):
        found, rates = list(picked.values()), [errors / rows for errors, rows in drawn.values()]
        lows, highs = ([wilson(*tally)[side] for tally in drawn.values()] for side in (0, 1))
        sample = "random rows" if drawn else None
        if len(outcomes) > _MOST_BARS:
            axes.plot(list(picked), found, ".-", color=_BLUE, label="picked rows")
            axes.plot(list(drawn), rates, ".-", color=_GREY, label=sample)
            axes.fill_between(list(drawn), lows, highs, color=_GREY, alpha=0.15, lw=0)
        else:
            places = [number + 0.18 for number in drawn]
            axes.bar([n - 0.18 for n in picked], found, 0.34, color=_BLUE, label="picked rows")
            axes.bar(places, rates, 0.34, color=_GREY, alpha=0.4, label=sample)
            axes.plot(places, rates, "o", color=_GREY, ms=3, clip_on=False)
            axes.vlines(places, lows, highs, color=_GREY, lw=1)
        axes.set_ylim(bottom=0)
        axes.set_xlim(0.4, outcomes[-1].number + 0.6)
        return _uri(figure)


@contextmanager
def _chart(across: str) -> Iterator[tuple[Figure, Axes]]:
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(3.9, 2.7), layout="constrained")
        axes = figure.add_subplot(xlabel=across)
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=_TICK_STEPS, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=_TICK_STEPS))
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        yield figure, axes


def _uri(figure: Figure) -> str:
    figure.legend(loc="outside upper left", ncols=4, columnspacing=0.8, handlelength=0.8)
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None}, transparent=True)
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()
