"""Handing rows out, and taking their labels in."""

import json
import logging
from collections.abc import Iterable, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepstate.datasets.task import NO_CLASS
from deepstate.errors import InputError, some
from deepstate.labeling import importing
from deepstate.labeling.channels import collect, handoff_path
from deepstate.labeling.importing import Imported
from deepstate.labeling.sheets import shown_columns
from deepstate.workspace.batches import current_batch, load_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated

log = logging.getLogger(__name__)


def batch(workspace: WorkspaceFolder) -> pd.DataFrame:
    for round_ in workspace.rounds()[-1:]:
        if not round_.closed and (name := current_batch(round_)):
            batch = load_batch(round_, name, workspace.classes())
            folder = handoff_path(workspace.handoff, name).parent
            show_guess = workspace.settings.labeling.show_guess
            columns = shown_columns(batch, folder, workspace.resolution(), show_guess=show_guess)
            if "picture" in columns:
                columns["picture"] = [str(folder / name) for name in columns["picture"]]
            return pd.DataFrame(columns, dtype="str")
    return pd.DataFrame({"id": [], "text": []}, dtype="str")


def label(workspace: WorkspaceFolder, labels: Any, **options: Any) -> Imported:
    return _told(importing.import_labels(_lines(labels), **_target(workspace), **options))


def import_file(workspace: WorkspaceFolder, path: Path, **options: Any) -> Imported:
    return _told(importing.import_file(path, **_target(workspace), **options))


def pull(workspace: WorkspaceFolder) -> int:
    options = workspace.settings.labeling
    if options.channel != "label_studio":
        raise InputError("Set labeling.channel to label_studio in params.yaml to pull from there.")
    classes = workspace.classes()
    return collect(workspace.ledger, workspace.handoff, options, classes, every_batch=True)


def _target(workspace: WorkspaceFolder) -> dict[str, Any]:
    """Where an import goes, and what it is checked against."""
    return {
        "ledger": workspace.ledger,
        "classes": workspace.classes(),
        "options": workspace.settings.labeling,
        "stored": Curated(workspace).stored(),
    }


def _told(done: Imported) -> Imported:
    if done.unsettled:
        log.warning(
            "These rows had a label, and now have none, so they leave training: %s. To settle "
            "them, import their labels with --review, or review them in `deepstate labels serve`.",
            some(done.unsettled, 20),
        )
    return done


def _lines(labels: Any) -> list[tuple[str, str, str]]:
    """Each label with its id and its text, which is empty unless a DataFrame has it."""

    def cell(value: Any) -> str:
        if isinstance(value, list | set | tuple | np.ndarray):
            return json.dumps(sorted(map(str, value)) or [NO_CLASS])
        return "" if pd.isna([value]).all() else str(value)

    texts: Iterable[Any] = repeat("")
    if isinstance(labels, pd.DataFrame) and {"id", "label"} <= set(labels.columns):
        texts = labels.get("text", texts)
        labels = labels.set_index("id")["label"]
    if not isinstance(labels, Mapping | pd.Series):
        raise InputError(
            'Give labels by id, as in {"a17": "PlayMusic"}, or as columns id and label.'
        )
    pairs: list[tuple[Any, Any]] = list(labels.items())
    lines = zip(pairs, texts, strict=False)
    return [(str(row), cell(label), cell(text)) for (row, label), text in lines]
