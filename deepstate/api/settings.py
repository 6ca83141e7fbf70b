"""Settings as callers give them: in a dictionary, or as flags."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from deepstate.errors import InputError
from deepstate.models.options import names_code
from deepstate.selection.options import check_budget
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.params import assign, parse_settings
from deepstate.workspace.settings import Settings


def merge(values: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `settings` over `values`, in place. Their keys are dotted, nested, or both."""
    if not isinstance(settings, Mapping):
        raise InputError('Give the settings as a dictionary, such as {"model.units": 32}.')
    for key, value in settings.items():
        name, _, rest = str(key).partition(".")
        if rest or isinstance(value, Mapping):
            if not isinstance(values.get(name), dict):
                values[name] = {}
            merge(values[name], {rest: value} if rest else value)
        elif isinstance(value, os.PathLike):
            values[name] = os.fspath(value)
        else:
            values[name] = value.tolist() if hasattr(value, "tolist") else value
    return values


def assigned(assignments: Iterable[str]) -> dict[str, Any]:
    """What `--set` was given, as `Workspace` takes settings."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        assign(values, assignment)
    return values


def read_budget(text: str) -> int | float:
    """A count such as 200, or a share such as 0.1 or 10%."""
    try:
        if text.endswith("%"):
            budget = float(text[:-1]) / 100
        else:
            budget = float(text) if "." in text or "e-" in text else int(text)
    except ValueError:
        raise InputError(
            f'The budget is "{text}". Give a count such as 200, or a share such as 0.1 or 10%.'
        ) from None
    return check_budget(budget)


def for_other_rows(workspace: WorkspaceFolder, changes: Mapping[str, Any] | None) -> Settings:
    """The workspace's settings with `changes`, for rows from outside its sources."""
    # `labels_path` goes with the first labeled file only.
    values = merge(workspace.settings.model_dump(mode="json"), {"data.labels_path": None})
    merge(values, changes or {})
    if labels := values["data"]["labels_path"]:
        values["data"]["labels_path"] = str(existing(labels))
    return parse_settings(values, "the options")


def from_flags(values: dict[str, Any], labeled: Path | None) -> Settings:
    """For a command that has no workspace."""
    if (model := values["model"]["path"]) and not names_code(model):
        existing(model)
    paths = {"labeled": {"path": labeled and str(labeled)}, "pool": {"path": "."}}
    return parse_settings(merge(paths, values), "Flags")


def existing(path: str | os.PathLike[str]) -> Path:
    if not (found := Path(path).expanduser().resolve()).exists():
        raise InputError(f"{str(path)[:200]} does not exist. Check the path.")
    return found
