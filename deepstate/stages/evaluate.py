"""Measure the models on the test rows, and the batch against its labels."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from deepstate._files import read_json, write_json, write_text
from deepstate.curation.gate.guard import predictions_of
from deepstate.curation.measure import wilson
from deepstate.datasets.store import StoredRows, write_table
from deepstate.labeling.cells import as_text
from deepstate.reports.statistics import accuracies
from deepstate.stages.choosing import Chooser
from deepstate.stages.classifiers import classifier_in
from deepstate.stages.job import Job
from deepstate.workspace.layout import Base, Round

log = logging.getLogger(__name__)

_COMPARED_SHARE = 0.1


def evaluate_first(job: Job[Base]) -> None:
    table = predictions_of(job.split, job.settings.device, after=classifier_in(job.where.model))
    measured = accuracies(table, table["after"])
    write_json(job.where.metrics, {"accuracy": measured})
    log.info("  clean accuracy %.1f%%", 100 * measured["clean"])


def evaluate_round(job: Job[Round]) -> None:
    round_ = job.where
    models = {"before": job.model(round_.parent_model)}
    if "failure" not in read_json(round_.training):
        models["after"] = job.model(round_.model)
    table = predictions_of(job.split, job.settings.device, **models)
    keys = {"before": "accuracy_before", "after": "accuracy"}
    metrics = {keys[name]: accuracies(table, table[name]) for name in models if len(table)}
    write_table(round_.predictions, table)
    clean = table[table["clean"]]
    confusion = {"actual": clean["label"], "predicted": clean.get("after", clean["before"])}
    write_text(round_.confusion, pd.DataFrame(confusion).map(as_text).to_csv(index=False))
    write_json(
        round_.metrics, metrics | _batch_metrics(job) | _compare_strategies(job.at_opening())
    )


def _batch_metrics(job: Job[Round]) -> dict[str, Any]:
    round_, labels = job.where, pd.read_parquet(job.where.labels)
    picks = pd.read_parquet(round_.picks).merge(labels, on="id")
    names = job.curated.known.renames(read_json(round_.opening)["entries"])
    wrong = picks["guess"].replace(names) != picks["label"]
    metrics: dict[str, Any] = {"labels": {"round": len(picks), "total": len(labels)}}
    if len(found := wrong[~picks["sampled"]]):
        rate, shown = float(found.mean()), StoredRows(round_.batch).table(["id", "guess"])
        own = picks["id"].map(shown.set_index("id")["guess"]).replace(names) != picks["label"]
        metrics["batch"] = {
            "rows": len(found),
            "errors": int(found.sum()),
            "row_errors": int(own[~picks["sampled"]].sum()),
            "bug_detection_rate": rate,
        }
    if len(found := wrong[picks["sampled"]]) and not round_.measures:
        low, high = wilson(int(found.sum()), len(found))
        estimate = {"estimate": float(found.mean()), "low": low, "high": high}
        metrics["field_error"] = {"rows": len(found), "errors": int(found.sum()), **estimate}
    return metrics


def _compare_strategies(job: Job[Round]) -> dict[str, Any]:
    """Bug detection rates on validation rows: pick from each half, learning from the other."""
    chooser, chosen = Chooser(job), read_json(job.where.strategy)
    labeled = chooser.labeled
    # The teacher has no say on validation rows, and a request is no strategy.
    if labeled is None or job.settings.teacher.enabled or job.where.request:
        return {}
    own = ":" in chosen["requested"]
    names = {chosen["strategy"]: chosen["requested"] if own else chosen["strategy"], "gini": "gini"}
    if chooser.traces.traced:
        names["deepstate"] = "deepstate"
    half = job.rng().permutation(labeled.parents.max() + 1)[labeled.parents] % 2
    found: dict[str, list[bool]] = {name: [] for name in names}
    for side in np.unique(half):
        rows, others = np.flatnonzero(half == side), labeled.take(np.flatnonzero(half != side))
        candidates = chooser.held_out(labeled, rows)
        budget = max(1, round(_COMPARED_SHARE * len(np.unique(labeled.parents[rows]))))
        for name, strategy in names.items():
            picked = chooser.choose(candidates, budget, strategy, others)
            found[name] += labeled.wrong[rows][picked.indices].tolist()
    rates = {name: float(np.mean(hits)) for name, hits in found.items()}
    return {"validation_bug_detection_rate": rates | {"random": float(labeled.wrong.mean())}}
