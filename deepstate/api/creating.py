"""Making a workspace: `deepstate init`."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from deepstate.api import frames
from deepstate.api.settings import existing, merge
from deepstate.errors import InputError
from deepstate.models.exports import take_over
from deepstate.models.options import names_code
from deepstate.stages.enabling import settle_encoder
from deepstate.stages.preflight import lists_labels, preflight
from deepstate.workspace import creation, intake, params
from deepstate.workspace.settings import Settings

log = logging.getLogger(__name__)

# Where rows and models that were given as objects are stored. The pool is a folder, so it can grow.
_INPUT = "input"
_STEMS = {"labeled": f"{_INPUT}/labeled", "pool": f"{_INPUT}/pool/pool"}


def create(root: Path, labeled: Any, pool: Any, model: Any, settings: Mapping[str, Any]) -> str:
    """Make the workspace whole or not at all. Returns the preview of what was read."""
    creation.check_vacant(root)
    values = merge({"labeled": {"path": ""}, "pool": {"path": ""}}, settings)
    offered = {"labeled": labeled, "pool": pool, "model": model}
    inputs = {name: given for name, given in offered.items() if given is not None or name == "pool"}
    if labeled is None:
        values["labeled"]["path"] = None
    with ExitStack() as undo:
        stored = _place(root, inputs, values, undo)
        creation.anchor_paths(values, root)
        parsed = params.parse_settings(values, "the options")
        parsed = parsed.model_copy(update={"model": take_over(parsed.model, root, undo)})
        try:
            preview, dialects, parsed = preflight(root, parsed)
        except InputError:
            if not lists_labels(root, parsed):
                raise
            log.info("Some rows have several classes, so data.multi_label is set.")
            values = merge(parsed.model_dump(), {"data": {"multi_label": True}})
            parsed = params.parse_settings(values, "the options")
            preview, dialects, parsed = preflight(root, parsed)
        parsed = parsed.model_copy(update={"teacher": settle_encoder(root, parsed)})
        creation.create(root, _without_password(parsed), stored)
        intake.store_first_dialects(root, dialects)
        undo.pop_all()
    return preview


def _place(
    root: Path, inputs: dict[str, Any], values: dict[str, Any], undo: ExitStack
) -> list[Path]:
    """Name each input in the settings. Returns the files written for rows that were in memory."""
    options = params.parse_settings(values, "the options").data
    for folder in (root, root / _INPUT, root / _INPUT / "pool"):
        if not folder.exists():
            undo.callback(_remove_if_empty, folder)
    stored = []
    for name, given in inputs.items():
        is_code = name == "model" and isinstance(given, str) and names_code(given)
        is_address = isinstance(given, str) and ("://" in given or given.startswith("$"))
        if is_code or (name == "pool" and is_address):
            path: str | Path = given
        elif isinstance(given, str | os.PathLike):
            path = existing(given)
        else:
            if name == "model":
                file = _store_model(given, root / _INPUT / "model.keras")
            else:
                file = frames.store(given, root / _STEMS[name], options)
                stored.append(file)
            undo.callback(file.unlink)
            path = file.parent if name == "pool" else file
        merge(values, {name: {"path": str(path)}})
    return stored


def _without_password(settings: Settings) -> Settings:
    """A database's password serves this one command, and is stored nowhere."""
    address = settings.pool.path
    if settings.pool.query is None or address.startswith("$"):
        return settings
    from deepstate.datasets.database import PASSWORD_VARIABLE, parse_url, without_password

    url = parse_url(address)
    bare = without_password(url)
    if bare == url.render_as_string(hide_password=False) or re.search(r"[:=]\$\{", address):
        return settings
    log.warning("The database's password is not stored. For runs, set %s.", PASSWORD_VARIABLE)
    return settings.model_copy(update={"pool": settings.pool.model_copy(update={"path": bare})})


def _store_model(model: Any, path: Path) -> Path:
    if not hasattr(model, "save"):
        raise InputError(f"A {type(model).__name__} cannot be stored. Save it, and give its path.")
    if path.exists():
        raise InputError(f"{path} is in the way. Give that file by its path, or move it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    return path


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
