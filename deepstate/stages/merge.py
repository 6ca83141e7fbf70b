"""List the rows to train on. The manifest points at stored rows, and copies none."""

import logging

import numpy as np
import pandas as pd

from deepstate._files import atomic
from deepstate.curation.training import held_out_rows, training_set
from deepstate.datasets.store import write_table
from deepstate.datasets.validation.checks import validate_training
from deepstate.models.training import TrainingSet
from deepstate.stages.job import Job
from deepstate.stages.loading import load_round
from deepstate.workspace.catalog import fetch
from deepstate.workspace.layout import RoundFolder

log = logging.getLogger(__name__)

_COLUMNS = ["id", "digest", "label", "guess", "origin", "role", "folder", "shard", "row"]


def merge_rows(job: Job[RoundFolder]) -> None:
    if job.where.measures:
        write_table(job.where.manifest, pd.DataFrame(columns=_COLUMNS, dtype="str"))
        return
    round_ = load_round(job)
    gathered = round_.training_set()
    manifest = gathered.rows.table[_COLUMNS].assign(weight=gathered.weights)
    held_out = held_out_rows(round_.data, round_.view).table["digest"]
    job.require("training", validate_training(manifest, held_out_digests=held_out))
    with atomic(job.where.targets) as temporary, temporary.open("wb") as stream:
        np.savez_compressed(stream, targets=gathered.targets, classes=np.array(gathered.classes))
    write_table(job.where.manifest, manifest)
    counts = manifest["role"].value_counts(sort=False)
    log.info("  %s", ", ".join(f"{count:,} {role}" for role, count in counts.items()))


def stored_training_set(job: Job[RoundFolder]) -> TrainingSet:
    """The one that `merge_rows` listed."""
    manifest = pd.read_parquet(job.where.manifest)
    rows = fetch(job.root, manifest).assign(label=manifest["label"], role=manifest["role"])
    with np.load(job.where.targets) as stored:
        classes, targets = stored["classes"].tolist(), stored["targets"]
    weights = manifest["weight"].to_numpy()
    return training_set(rows, classes, targets, weights, load_round(job).data, job.settings)
