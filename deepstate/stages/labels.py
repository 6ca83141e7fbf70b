"""Resolve the ledger, up to the round's cutoff, into checked labels."""

import pandas as pd

from deepstate._files import read_json, write_json
from deepstate.datasets.store import write_table
from deepstate.datasets.validation.checks import validate_labels
from deepstate.errors import DeepStateError
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.stages.job import Job, settings_for
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round


def resolution_at_cutoff(workspace: WorkspaceFolder, round_: Round) -> Resolution:
    cutoff = read_json(round_.cutoff)
    if workspace.ledger.head(cutoff["entries"])[1] != cutoff["hash"]:
        raise DeepStateError(
            f"The ledger is not the one that {round_} saw. Run `deepstate verify`."
        )
    return resolve(workspace.ledger.entries(cutoff["entries"]), settings_for(round_).labeling)


def take_labels(job: Job[Round]) -> None:
    """Every label so far, since corrections and late answers belong to earlier batches."""
    resolution = resolution_at_cutoff(job.workspace, job.where)
    first = read_json(job.base.training)["classes"]
    classes = list(dict.fromkeys(first + resolution.added_classes))
    table = pd.DataFrame(sorted(resolution.labels.items()), columns=["id", "label"], dtype="str")
    job.require("labels", validate_labels(table, classes=classes, asked_ids=resolution.batch_of))
    write_table(job.where.labels, table)
    write_json(job.where.classes, classes)
