"""List the rows to train on. The manifest points at stored rows, and copies none."""

import logging

import numpy as np
import pandas as pd

from deepstate._files import atomic, read_json
from deepstate.curation.learn import (
    held_out_digests,
    is_taught,
    labels_alone,
    prepare_lesson,
    taught_lesson,
)
from deepstate.datasets.store import write_table
from deepstate.datasets.validation.checks import validate_training
from deepstate.models.protocol import Model
from deepstate.models.training import TrainingSet
from deepstate.stages.job import Job
from deepstate.stages.teaching import data_of, study_of
from deepstate.workspace.catalog import fetch
from deepstate.workspace.layout import Round

log = logging.getLogger(__name__)

_COLUMNS = ["id", "digest", "label", "origin", "role", "folder", "shard", "row"]


def merge_rows(job: Job[Round]) -> None:
    round_, data = job.where, data_of(job)
    if round_.measures:
        write_table(round_.manifest, pd.DataFrame(columns=_COLUMNS, dtype="str"))
        return
    study = study_of(job) if is_taught(job.settings) else None
    model = job.model(round_.parent_model)
    lesson = prepare_lesson(model, data, job.settings, seed=job.seed, study=study)
    table = lesson.rows.table
    manifest = table.assign(origin=table.get("parent", table["id"]).fillna(table["id"]))[_COLUMNS]
    if study is not None:
        manifest = manifest.assign(guess=table["guess"], odds=lesson.weights)
        with atomic(round_.targets) as temporary, temporary.open("wb") as stream:
            targets = lesson.targets.astype(np.float16)
            np.savez_compressed(stream, targets=targets, classes=np.array(lesson.classes))
    held_out = held_out_digests(data, study)
    job.require("training", validate_training(manifest, held_out_digests=held_out))
    write_table(round_.manifest, manifest)
    counts = manifest["role"].value_counts(sort=False)
    log.info("  %s", ", ".join(f"{count:,} {role}" for role, count in counts.items()))


def stored_lesson(job: Job[Round], model: Model) -> TrainingSet:
    """The lesson that `merge_rows` listed."""
    round_, manifest = job.where, pd.read_parquet(job.where.manifest)
    rows = fetch(job.root, manifest).assign(label=manifest["label"], role=manifest["role"])
    if is_taught(job.settings):
        with np.load(round_.targets) as stored:
            classes, targets = stored["classes"].tolist(), stored["targets"]
        return taught_lesson(rows, classes, targets, manifest["odds"].to_numpy(), job.settings)
    taught = set(manifest["label"]) - set(model.classes)
    classes = model.classes + [name for name in read_json(round_.classes) if name in taught]
    return labels_alone(rows, classes, job.split("validation", variants=True))
