"""The scenarios' report: Markdown, with the learning curves beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from deepstate._files import write_text
from deepstate.benchmark import plots
from deepstate.benchmark.field.comparison import draw_curves
from perf.benchmark.field.arms import ARMS, POINT, ROUNDS
from perf.benchmark.field.scenarios import TEAMS
from perf.benchmark.summary import figure, markdown, with_interval

_GATE_COLUMNS = [
    "team",
    "arm",
    "seed",
    "fault",
    "round",
    "model",
    "gain",
    "judged_low",
    "judged_high",
]


def write_report(out: Path) -> Path:
    """From every arm that the folder holds."""
    runs = pd.concat(
        pd.read_csv(path).assign(team=path.parent.name, arm=path.stem.partition("-seed-")[0])
        for path in sorted(out.glob("field/*/*-seed-*.csv"))
    )
    teams = [name for name in TEAMS if name in set(runs["team"])]
    parts = [
        "# Rounds on real traffic",
        f"Written by `deepstate benchmark`. A figure is the served model after {ROUNDS} rounds, "
        "or its mean over the periods, on the future rows. It is the mean over seeds, "
        "with its 95% interval and, in brackets, the count of seeds. A dash was not run.",
        _ends(runs, teams),
        "## Against the default, on the same seeds",
        _leads(runs, teams),
        "## The gate",
        _gate(runs),
        "![Learning curves](curves.png)",
    ]
    plots.save(_curves(runs, teams), out / "curves.png")
    write_text(out / "field.md", "\n\n".join(parts) + "\n")
    return out / "field.md"


def _last(runs: pd.DataFrame) -> Any:
    """A series of the final scores, by arm, team and seed."""
    ends = runs.reindex(columns=["arm", "team", "seed", "figure"]).dropna()
    return ends.set_index(["arm", "team", "seed"])["figure"].sort_index()


def _ends(runs: pd.DataFrame, teams: Sequence[str]) -> str:
    first = runs[runs["round"] == 0].groupby(["team", "seed"])["score"].first()
    last = _last(runs)
    lines = [("Model 0", first), *((ARMS[a].title, last[a]) for a in ARMS if a in last)]
    return markdown(
        ["", *teams],
        (
            [
                title,
                *(f"{with_interval(own[t])} ({len(own[t])})" if t in own else "-" for t in teams),
            ]
            for title, own in lines
        ),
    )


def _leads(runs: pd.DataFrame, teams: Sequence[str]) -> str:
    last, lines = _last(runs), []
    for arm in (arm for arm in ARMS if arm in last and arm != "default" and "default" in last):
        if len(gaps := 100 * (last[arm] - last["default"]).dropna()):
            cells = (with_interval(gaps[t], 1, signed=True) if t in gaps else "-" for t in teams)
            mean = figure(gaps.groupby("team").mean().mean(), 1, signed=True)
            lines.append([ARMS[arm].title, *cells, mean])
    return markdown(["Points", *teams, "Mean"], lines)


def _gate(runs: pd.DataFrame) -> str:
    """A round later, a better model also counts if its successor serves."""
    runs = runs.reindex(columns=_GATE_COLUMNS).reset_index(drop=True)
    runs["fault"] = runs["fault"].astype("str").fillna("none")
    later = runs.groupby(["team", "arm", "seed", "fault"])["model"].shift(-1)
    runs["served"] = (runs["model"] == runs["round"]) | (later == runs["round"])
    runs["succeeded"] = runs["served"] | (later > runs["round"])
    runs["held"] = runs["gain"].between(runs["judged_low"], runs["judged_high"])
    judged = runs[runs["gain"].notna() & (runs["arm"] != "no-gate")]

    def line(fault: str, own: pd.DataFrame) -> list[str]:
        better, worse = own[own["gain"] >= POINT], own[own["gain"] <= -POINT]
        counted = (
            worse["served"],
            worse["served"][worse["gain"] <= -3 * POINT],
            better["model"] == better["round"],
            better["succeeded"],
            own["held"],
        )
        return [fault, *(f"{marks.sum()} of {len(marks)}" for marks in counted)]

    header = ["Fault", "Worse, served", "3 points worse, served", "Better, served at once"]
    header += ["Within a round", "Gain within the interval"]
    lines = [line(str(fault), own) for fault, own in judged.groupby("fault")]
    return markdown(header, [*lines, line("All", judged)])


def _curves(runs: pd.DataFrame, teams: Sequence[str]) -> Figure:
    columns = min(len(teams), 4)
    rows = -(-len(teams) // columns)
    drawing = Figure(figsize=(3.8 * columns, 3.2 * rows), layout="constrained")
    for number, team in enumerate(teams, 1):
        axes, own = drawing.add_subplot(rows, columns, number), runs[runs["team"] == team]
        if len(whole := own["score"][own["arm"] == "whole-pool"]):
            axes.axhline(whole.mean(), color=plots.GREY, linestyle="--", label="whole pool")
        curves = own[~own["arm"].str.contains("whole-pool|spoiled")]
        metric = TEAMS[team].metric.replace("_f1", " F1")
        draw_curves(axes, curves.assign(strategy=curves["arm"]), metric)
        axes.set(title=team)
    return drawing
