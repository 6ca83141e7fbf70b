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
    judged = runs.reindex(columns=["arm", "gain", "promoted"]).dropna()
    judged = judged.astype({"promoted": bool})
    kinds = {
        "Default rounds": judged["arm"].isin(["default", "no-download", "small-pool"]),
        "Spoiled rounds": judged["arm"].str.startswith("spoiled"),
        "All rounds": judged["arm"].notna(),
    }
    gain = judged["gain"]
    bands = {
        "A point or more better": gain >= POINT,
        "Within a point": gain.abs() < POINT,
        "A point or more worse": gain <= -POINT,
    }
    counts = (
        [
            kind,
            *(
                f"{judged['promoted'][own & band].sum()} of {(own & band).sum()}"
                for band in bands.values()
            ),
        ]
        for kind, own in kinds.items()
    )
    return markdown(["Candidates promoted", *bands], counts)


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
