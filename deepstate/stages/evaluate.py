"""Measure the models on the test rows, and the batch against its labels."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from deepstate._files import write_text
from deepstate.curation.gate.contest import predicted_classes
from deepstate.curation.measure import wilson
from deepstate.datasets.formulas import escaped
from deepstate.datasets.store import StoredRows, write_table
from deepstate.labeling.entries import GIVEN
from deepstate.models.model import Model
from deepstate.reports.statistics import accuracies
from deepstate.stages.classifiers import classifier_in
from deepstate.stages.job import Job
from deepstate.workspace.layout import Base, RoundFolder
from deepstate.workspace.records import Accuracy, Metrics, Opening, Training

log = logging.getLogger(__name__)


def evaluate_first(job: Job[Base]) -> None:
    table = _predictions(job, after=classifier_in(job.where.model))
    if table.empty:
        Metrics().write(job.where.metrics)
        return
    measured = accuracies(table, table["after"], job.settings.data.task)
    Metrics(accuracy=Accuracy(**measured)).write(job.where.metrics)
    name = "micro F1" if "micro_f1" in measured else "accuracy"
    log.info("  clean %s %.1f%%", name, 100 * measured.get("micro_f1", measured["clean"]))


def evaluate_round(job: Job[RoundFolder]) -> None:
    round_ = job.where
    models = {"before": job.model(round_.parent_model)}
    if not Training.read(round_.training).failure:
        models["after"] = job.model(round_.model)
    table = _predictions(job, **models)
    keys = {"before": "accuracy_before", "after": "accuracy"}
    metrics = {
        keys[name]: accuracies(table, table[name], job.settings.data.task)
        for name in models
        if len(table)
    }
    write_table(round_.predictions, table)
    clean = table[table["clean"]]
    confusion = {"actual": clean["label"], "predicted": clean.get("after", clean["before"])}
    write_text(round_.confusion, pd.DataFrame(confusion).map(escaped).to_csv(index=False))
    Metrics.model_validate(metrics | _batch_metrics(job)).write(round_.metrics)


def _predictions(job: Job[Base] | Job[RoundFolder], **models: Model) -> pd.DataFrame:
    """For each test row and variant: `id`, `label`, `parent`, `clean`, and each model's answer."""
    rows, clean = job.split("test", variants=True), len(job.split("test"))
    places, device = np.arange(len(rows)), job.settings.device
    table = rows.table[["id", "label"]].assign(parent=places % max(clean, 1), clean=places < clean)
    answers = {name: predicted_classes(model, rows, device) for name, model in models.items()}
    if isinstance(job.where, RoundFolder):
        keys = (GIVEN + table["id"].iloc[table["parent"]]).tolist()
        answers = {name: job.curated.comparable(keys, own) for name, own in answers.items()}
    return table.assign(**answers)


def _batch_metrics(job: Job[RoundFolder]) -> dict[str, Any]:
    round_, labels = job.where, pd.read_parquet(job.where.labels)
    picks = pd.read_parquet(round_.picks).merge(labels, on="id")
    names = job.curated.known.renames(Opening.read(round_.opening).entries)
    task = job.curated.known.task
    wrong = task.relabeled(picks["guess"], names) != picks["label"]
    metrics: dict[str, Any] = {"labels": {"round": len(picks), "total": len(labels)}}
    if len(found := wrong[~picks["sampled"]]):
        rate, shown = float(found.mean()), StoredRows(round_.batch).table(["id", "guess"])
        own = (
            task.relabeled(picks["id"].map(shown.set_index("id")["guess"]), names) != picks["label"]
        )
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
