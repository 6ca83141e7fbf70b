"""Resolve the ledger, up to the round's cutoff, into checked labels."""

import pandas as pd

from deepstate._files import write_json
from deepstate.datasets.store import write_table
from deepstate.datasets.validation.checks import validate_labels
from deepstate.stages.job import Job
from deepstate.workspace.layout import RoundFolder


def take_labels(job: Job[RoundFolder]) -> None:
    """Every label so far, since corrections and late answers belong to earlier batches."""
    resolution, classes = job.curated.known, job.curated.classes
    table = pd.DataFrame(sorted(resolution.labels.items()), columns=["id", "label"], dtype="str")
    report = validate_labels(
        table, classes=classes, asked_ids=resolution.batch_of, task=resolution.task
    )
    job.require("labels", report)
    write_table(job.where.labels, table)
    write_json(job.where.classes, classes)
