"""What would these rounds have done? Learning curves for several strategies and seeds."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from deepstate.benchmark import plots
from deepstate.benchmark.field.rounds import Played, begin, one_labeler, play, remembering
from deepstate.benchmark.summary import interval, write_csv
from deepstate.curation.features.sentences import sentence_features
from deepstate.curation.gate.contest import predicted_classes
from deepstate.curation.metrics import score_guesses
from deepstate.datasets.classes import label_key, match_label, usual_spellings
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import stop_on
from deepstate.datasets.readers import names
from deepstate.datasets.readers.formats.tables import read_table
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema, describe
from deepstate.datasets.task import NO_CLASS
from deepstate.errors import InputError, some
from deepstate.labeling.cells import CellError, IdMatcher, verdict_in
from deepstate.models.model import Model
from deepstate.workspace.settings import Settings

log = logging.getLogger(__name__)

DEFAULT = ("auto", "margin", "random")
_MOST_POOL_ROWS = 200_000


@dataclass(frozen=True)
class Scenario:
    """`truth` has what people would answer, by id. `future` is only ever scored."""

    labeled: Rows | None
    pool: Rows
    truth: Mapping[str, str]
    future: Rows


def read_scenario(
    labeled: Path | None, pool: Path, truth: Path, future: Path, settings: Settings
) -> Scenario:
    def read(path: Path, like: Schema | None, *, labels: bool) -> Rows:
        options = settings.data.model_copy(update={"labels_path": None} if like else {})
        chunks, count = [], 0
        for chunk in read_rows(path, options, labeled=labels, like=like):
            chunks.append(chunk)
            if (count := count + len(chunk.rows)) > _MOST_POOL_ROWS:
                raise InputError(f"{path} has over {_MOST_POOL_ROWS:,} rows. Compare on a sample.")
        if options.bad_rows == "stop":
            stop_on([problem for chunk in chunks for problem in chunk.problems])
        if not count:
            raise InputError(f"{path} has no rows.")
        return concat([chunk.rows for chunk in chunks])

    first = read(labeled, None, labels=True) if labeled else None
    unlabeled = read(pool, describe(first) if first else None, labels=False)
    ids, schema = unlabeled.table["id"], describe(first or unlabeled)
    schema = replace(schema, classes=schema.classes or tuple(settings.model.classes or ()))
    ahead = read(future, schema, labels=True)
    classes = list(dict.fromkeys([*schema.classes, *describe(ahead).classes]))
    answers = read_truth(truth, settings.data, {*ids}, classes)
    if not (known := ids.isin(list(answers))).any():
        raise InputError(
            f"No id of {truth.name} is in the pool, whose ids are {some(ids.tolist(), 3)}. "
            "Both files need the same column of ids."
        )
    if not known.all():
        log.warning("%s pool rows are not in %s, and get no answer.", (~known).sum(), truth.name)
    return Scenario(first, unlabeled, answers, ahead)


def read_truth(
    path: Path, options: DataOptions, pool: Collection[str], classes: Sequence[str]
) -> dict[str, str]:
    """The label of each of the `pool`'s ids, read as `labels import` reads answers.

    A label that is none of the `classes` is a new class.
    """
    wanted = [(options.id_column, *names.ID), ("label", options.label_column, *names.LABEL)]
    table = read_table(path, expect=("id", "label"), encoding=options.encoding)
    ids, labels = ([at for n in own if n and (at := table.find(n)) is not None] for own in wanted)
    if not ids or not labels:
        raise InputError(f"{path} needs the columns id and label. It has {some(table.columns)}.")
    task, absent = options.task, NO_CLASS if options.multi_label else None
    given = [task.names_in(cells[labels[0]]) for cells in table.rows]
    usual = usual_spellings(Counter(name for listed in given for name in listed or ()))
    spelled = {name: match_label(name, classes) or own for name, own in usual.items()}
    marks = {*map(label_key, options.missing_labels)}
    # The file may cover more rows than the pool, so only an id that it lacks is matched loosely.
    matcher = IdMatcher({*pool} - {cells[ids[0]].strip() for cells in table.rows})
    answers: dict[str, str] = {}
    for cells, listed, line in zip(table.rows, given, table.lines, strict=True):
        if listed is None or len(cells) > len(table.columns) or (listed[1:] and not task.separator):
            raise InputError(f"{path}, line {line}: a row needs one label. Correct the file.")
        label = task.label_of(spelled[name] for name in listed if name != absent) if listed else ""
        is_mark = label_key(label) in marks or (verdict_in(label) and label not in classes)
        if label != absent and (is_mark or not label):
            continue
        with suppress(CellError):
            row = cell if (cell := cells[ids[0]].strip()) in pool else matcher.find(cell)
            if answers.setdefault(row, label) != label:
                raise InputError(f'{path}, line {line}: the id "{row}" has another label above.')
    return answers


def scores(model: Model, scenario: Scenario, settings: Settings) -> dict[str, float]:
    """On the future rows. `score` is the metric of the settings."""
    labels, guesses = scenario.future.table["label"], predicted_classes(model, scenario.future)
    metrics: dict[str, Any] = {name: name for name in ("accuracy", "macro_f1")}
    return {
        name: score_guesses(settings.data.task, metric, labels, guesses)
        for name, metric in (metrics | {"score": settings.metric}).items()
    }


def outcome(last: Played, played: Played, scenario: Scenario, settings: Settings) -> dict[str, Any]:
    """The scores of the model in service after a round, and the real and judged gain."""
    line: dict[str, Any] = {"labels": len(played.data.answers), "model": played.served.number}
    line |= scores(played.served.model, scenario, settings)
    if judged := played.verdict and played.verdict.candidate:
        line |= {"promoted": played.served is played.candidate, "outcome": judged.outcome}
    if played.candidate and judged:
        old, new = (
            scores(one.model, scenario, settings) for one in (last.served, played.candidate)
        )
        line["gain"] = new["score"] - old["score"]
        line["judged_gain"], line["judged_low"], line["judged_high"] = judged.changes["traffic"]
    return line


def curve(
    last: Played, rounds: Iterator[Played], scenario: Scenario, settings: Settings, count: int
) -> Iterator[dict[str, Any]]:
    """A line for model 0, and for each of so many rounds."""
    yield {"round": 0, "labels": 0, **scores(last.served.model, scenario, settings)}
    for played in islice(rounds, count):
        line, last = outcome(last, played, scenario, settings), played
        log.info("  round %d: %s %.3f", played.number, settings.metric, line["score"])
        yield {"round": played.number, **line}


def compare_rounds(
    scenario: Scenario,
    settings: Settings,
    strategies: Sequence[str],
    *,
    rounds: int,
    seeds: int,
    encoder: Path | None,
    out: Path,
) -> dict[str, Any]:
    """Write compare.csv and compare.png to `out`, and return the result as plain values.

    Under one seed, all strategies start from the same splits and model 0.
    """
    lines, vectors = [], remembering(sentence_features(encoder)) if encoder else None
    votes = one_labeler(scenario.truth)
    for seed in range(settings.seed, settings.seed + seeds):
        seeded = settings.model_copy(update={"seed": seed})
        log.info("Seed %d: model 0", seed)
        start = begin(scenario.labeled, scenario.pool, seeded, vectors, encoder=encoder)
        for name in strategies:
            log.info("Seed %d: %s", seed, name)
            select = seeded.select.model_copy(update={"strategy": name})
            played = play(start, votes, seeded.model_copy(update={"select": select}))
            own = curve(start, played, scenario, seeded, rounds)
            lines += [{"strategy": name, "seed": seed, **line} for line in own]
            write_csv(out / "compare.csv", pd.DataFrame(lines))
    runs = pd.DataFrame(lines)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    draw_curves(figure.subplots(), runs, str(settings.metric))
    plots.save(figure, out / "compare.png")
    means = summarize(runs)
    return {
        "metric": str(settings.metric),
        "seeds": seeds,
        "future_rows": len(scenario.future),
        "curves": means.astype(object).where(means.notna(), None).to_dict("records"),
        "verdict": _verdict(runs, str(settings.metric)),
        "plot": str(out / "compare.png"),
    }


def summarize(runs: pd.DataFrame) -> pd.DataFrame:
    """For each strategy and round, the mean over seeds. `margin` is half the 95% interval."""
    grouped = runs.groupby(["strategy", "round"], sort=False)
    means = grouped[["labels", "score", "accuracy", "macro_f1"]].mean()
    return means.assign(margin=grouped["score"].agg(lambda own: interval(own)[1])).reset_index()


def draw_curves(axes: Any, runs: pd.DataFrame, metric: str) -> None:
    for name, own in summarize(runs).groupby("strategy", sort=False):
        (line,) = axes.plot(
            own["labels"], own["score"], "o-", color=plots.COLOURS.get(str(name)), label=name
        )
        low, high = own["score"] - own["margin"], own["score"] + own["margin"]
        axes.fill_between(
            own["labels"], low.clip(0), high.clip(upper=1), color=line.get_color(), alpha=0.12, lw=0
        )
    axes.set(xlabel="Labels bought", ylabel=f"{metric[0].upper()}{metric[1:]} on the future rows")
    axes.legend(frameon=False, fontsize=8)
    plots.tidy(axes)


def _verdict(runs: pd.DataFrame, metric: str) -> str:
    last = runs[runs["round"] == runs["round"].max()]
    ends = last.pivot(index="seed", columns="strategy", values="score")
    best, *others = ends.mean().sort_values(ascending=False, kind="stable").index
    start = runs["score"][runs["round"] == 0].mean()
    said = (
        f"With {best}, {last['labels'].mean():,.0f} labels take {metric} from {start:.3f} to "
        f"{ends[best].mean():.3f}."
    )
    for other in others[:1]:
        lead, margin = interval(ends[best] - ends[other])
        sure = "is beyond chance" if lead > margin else "could be chance"
        said += f" Its lead of {100 * lead:.1f} points over {other} {sure}."
    return said
