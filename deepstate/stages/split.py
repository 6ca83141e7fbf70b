"""Divide the labeled rows, before anything is augmented."""

import logging
from dataclasses import replace

from deepstate.datasets.splits import split_rows
from deepstate.datasets.store import StoredRows, write_rows
from deepstate.datasets.validation.checks import validate_splits
from deepstate.stages.job import Job
from deepstate.workspace.layout import SPLITS, Base

log = logging.getLogger(__name__)


def split_labeled(job: Job[Base]) -> None:
    rows = StoredRows(job.where.labeled).load()
    rows = replace(rows.take(~rows.table["id"].duplicated()), task=job.schema().task)
    draw = job.settings.may_draw_splits
    rows = split_rows(rows, job.settings.split, job.seed, draw=draw)
    job.require("splits", validate_splits(rows.table, drawn=draw))
    sizes = []
    for name in SPLITS:
        count = write_rows(
            job.where.splits / name, rows.kind, [rows.take(rows.table["split"] == name)]
        )
        sizes.append(f"{count:,} {name}")
    log.info("  %s", ", ".join(sizes))
