"""Check what came in."""

from deepstate.datasets.store import StoredRows
from deepstate.datasets.validation.checks import validate_input
from deepstate.stages.job import Job
from deepstate.workspace.layout import Base, RoundFolder


def validate_labeled(job: Job[Base]) -> None:
    job.require("input", validate_input(StoredRows(job.where.labeled), job.schema(), labeled=True))


def validate_pool(job: Job[RoundFolder]) -> None:
    # A later round can live on the rows that earlier ones took in.
    later = job.where.previous is not None
    rows = StoredRows(job.where.pool)
    job.require("input", validate_input(rows, job.schema(), labeled=False, allow_empty=later))
