"""Measure the models on the test rows, and the batch against its labels."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepstate._files import read_json, write_json, write_text
from deepstate.datasets.rows import Rows
from deepstate.datasets.store import write_table
from deepstate.labeling.cells import as_text
from deepstate.reports.statistics import accuracies, wilson
from deepstate.stages.choosing import Chooser
from deepstate.stages.classifiers import classifier_in
from deepstate.stages.job import Job
from deepstate.workspace.layout import Base, Round

log = logging.getLogger(__name__)

_COMPARED_SHARE = 0.1


def evaluate_first(job: Job[Base]) -> None:
    rows, table = _test_rows(job)
    measured = accuracies(table, _guesses(job.where.model, rows, job.settings.device))
    write_json(job.where.metrics, {"accuracy": measured})
    log.info("  clean accuracy %.1f%%", 100 * measured["clean"])


def evaluate_round(job: Job[Round]) -> None:
    round_, device = job.where, job.settings.device
    rows, table = _test_rows(job)
    table["before"] = _guesses(round_.parent_model, rows, device)
    metrics: dict[str, Any] = {"accuracy_before": accuracies(table, table["before"])}
    if "failure" not in read_json(round_.training):
        table["after"] = _guesses(round_.model, rows, device)
        metrics["accuracy"] = accuracies(table, table["after"])
    write_table(round_.predictions, table)
    clean = table[table["clean"]]
    confusion = {"actual": clean["label"], "predicted": clean.get("after", clean["before"])}
    write_text(round_.confusion, pd.DataFrame(confusion).map(as_text).to_csv(index=False))
    write_json(round_.metrics, metrics | _batch_metrics(round_) | _compare_strategies(job))


def _test_rows(job: Job[Base] | Job[Round]) -> tuple[Rows, pd.DataFrame]:
    rows, clean = job.split("test", variants=True), len(job.split("test"))
    places = np.arange(len(rows))
    return rows, rows.table[["id", "label"]].assign(parent=places % clean, clean=places < clean)


def _guesses(model: Path, rows: Rows, device: str) -> "pd.Series[str]":
    classifier = classifier_in(model)
    numbers = classifier.predict(rows, device=device).argmax(axis=1)
    return pd.Series(np.array(classifier.classes)[numbers], dtype="str")


def _batch_metrics(round_: Round) -> dict[str, Any]:
    labels = pd.read_parquet(round_.labels)
    picks = pd.read_parquet(round_.picks).merge(labels, on="id")
    wrong = picks["guess"] != picks["label"]
    metrics: dict[str, Any] = {"labels": {"round": len(picks), "total": len(labels)}}
    if len(found := wrong[~picks["sampled"]]):
        rate = float(found.mean())
        metrics["batch"] = {
            "rows": len(found),
            "errors": int(found.sum()),
            "bug_detection_rate": rate,
        }
    if len(found := wrong[picks["sampled"]]):
        low, high = wilson(int(found.sum()), len(found))
        estimate = {"estimate": float(found.mean()), "low": low, "high": high}
        metrics["field_error"] = {"rows": len(found), "errors": int(found.sum()), **estimate}
    return metrics


def _compare_strategies(job: Job[Round]) -> dict[str, Any]:
    """Bug detection rates on validation rows: pick from each half, learning from the other."""
    chooser, chosen = Chooser(job), read_json(job.where.strategy)
    labeled = chooser.labeled
    own = ":" in chosen["requested"]
    names = {chosen["strategy"]: chosen["requested"] if own else chosen["strategy"], "gini": "gini"}
    if chooser.traces.traced:
        names["deepstate"] = "deepstate"
    half = job.rng().permutation(labeled.parents.max() + 1)[labeled.parents] % 2
    found: dict[str, list[bool]] = {name: [] for name in names}
    for side in np.unique(half):
        rows, others = np.flatnonzero(half == side), labeled.take(np.flatnonzero(half != side))
        candidates = chooser.held_out(rows)
        budget = max(1, round(_COMPARED_SHARE * len(np.unique(labeled.parents[rows]))))
        for name, strategy in names.items():
            picked = chooser.choose(candidates, budget, strategy, others)
            found[name] += labeled.wrong[rows][picked.indices].tolist()
    rates = {name: float(np.mean(hits)) for name, hits in found.items()}
    return {"validation_bug_detection_rate": rates | {"random": float(labeled.wrong.mean())}}
