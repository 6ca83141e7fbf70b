"""The base of a workspace that has no labels yet: empty splits, and an untrained model."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from deepstate._files import write_json
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import describe
from deepstate.datasets.store import write_rows
from deepstate.errors import InputError
from deepstate.models.opening import open_classifier, placement, train_first
from deepstate.stages.job import Job
from deepstate.workspace import intake
from deepstate.workspace.fingerprints import erased_content, require_keys
from deepstate.workspace.layout import SPLITS, Base
from deepstate.workspace.records import Metrics, Training
from deepstate.workspace.settings import Settings

_REFERENCE_ROWS = 20_000
# A database's series have a line a step.
_REFERENCE_LINES = 200_000


def first_pool_rows(root: Path, settings: Settings) -> Rows:
    """They stand in for labeled rows in setting the schema, the preprocessing and the features."""
    dialects = intake.of_pool(intake.stored_dialects(root, settings), settings)
    with intake.pool_on_disk(root, settings, most_rows=_REFERENCE_LINES) as (path, _):
        options, size = settings.data, _REFERENCE_ROWS
        for chunk in read_rows(path, options, labeled=False, dialects=dialects, shard_rows=size):
            if len(chunk.rows):
                return chunk.rows
    raise InputError("The pool has no rows, and there are no labeled ones to start from.")


def start_without_labels(job: Job[Base]) -> None:
    base, settings, known = job.where, job.settings, job.workspace.resolution()
    require_keys(known)
    raw = first_pool_rows(
        job.root, settings.model_copy(update={"data": intake.unmasked(settings.data)})
    )
    is_erased = partial(erased_content, known)
    rows = intake.mask_new_rows(raw, settings.data.mask, intake.former_masks(job.root), is_erased)
    rows = rows.take(~is_erased(rows.table))
    classes = list(settings.model.classes or ())
    schema = replace(describe(rows), classes=tuple(classes), separator=settings.data.task.separator)

    write_json(base.schema, schema.to_json())
    write_rows(base.reference, rows.kind, [rows])
    none = rows.take([]).assign(label=pd.array([], dtype="str"))
    write_rows(base.labeled, rows.kind, [none])
    for name in SPLITS:
        write_rows(base.splits / name, rows.kind, [none.assign(split=pd.array([], dtype="str"))])
        write_rows(base.variants / name, rows.kind, [none.assign(parent=pd.array([], dtype="str"))])
    if settings.model.path:
        model = open_classifier(settings.model, schema, rows)
    else:
        model = train_first(rows, none, schema, settings.model, job.seed, settings.device)
    model.save(base.model)
    about: dict[str, Any] = placement(model, settings.device)
    Training(classes=model.classes, rows=0, **about).write(base.training)
    Metrics().write(base.metrics)
