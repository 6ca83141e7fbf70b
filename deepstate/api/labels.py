"""Handing rows out, and taking their labels in."""

import json
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from deepstate.datasets.task import NO_CLASS
from deepstate.errors import InputError
from deepstate.labeling.channels import handoff_path
from deepstate.labeling.importing import Importer
from deepstate.labeling.sheets import shown_columns
from deepstate.workspace.batches import current_batch, load_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated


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


def importer(workspace: WorkspaceFolder, **terms: Any) -> Importer:
    options, stored = workspace.settings.labeling, Curated(workspace).stored()
    return Importer(workspace.ledger, workspace.classes(), options, stored, **terms)


def lines_of(labels: Any) -> list[list[str]]:
    """Each label with its id and its text, which is empty unless a DataFrame has it."""

    def cell(value: Any) -> str:
        if isinstance(value, list | set | tuple | np.ndarray):
            return json.dumps([*map(str, value)] or [NO_CLASS])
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
    return [[str(row), cell(label), cell(text)] for (row, label), text in lines]
