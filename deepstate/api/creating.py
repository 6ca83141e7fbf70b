"""Making a workspace: `deepstate init` and `deepstate demo`."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from deepstate._progress import progress_unless_logged
from deepstate.api.base import WorkspaceBase, guarded
from deepstate.api.settings import merge
from deepstate.errors import InputError
from deepstate.models.options import names_code
from deepstate.workspace import params
from deepstate.workspace.settings import DemoData, with_teacher

log = logging.getLogger(__name__)

# Where rows and models that were given as objects are stored. The pool is a folder, so it can grow.
_INPUT = "input"
_STEMS = {"labeled": f"{_INPUT}/labeled", "pool": f"{_INPUT}/pool/pool"}


class CreatingMethods(WorkspaceBase):
    @classmethod
    def create(
        cls,
        path: str | Path,
        *,
        labeled: Any = None,
        pool: Any,
        model: Any = None,
        budget: float | None = None,
        classes: Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        show: Callable[[str], object] = log.info,
    ) -> Self:
        """Make a workspace on your data, and check your model against it.

        For English text this downloads a sentence encoder, unless `teacher.encoder` is None.

        Args:
            labeled: a path, a DataFrame, or (rows, labels). With none, name the `classes`.
            pool: a path, a DataFrame, a list of texts, or an array.
            model: a model's file, `module:function`, or a Keras model. Default: a new LSTM.
            budget: labels a round: a count, or a share such as 0.05.
            classes: the class names, in the model's output order.
            settings: any of params.yaml, as in `{"model.units": 32}`.
            show: is given the preview of what was read.
        """
        from deepstate.models.exports import take_over
        from deepstate.stages.enabling import settle_encoder
        from deepstate.stages.preflight import preflight
        from deepstate.workspace import creation

        with guarded(), progress_unless_logged(), ExitStack() as undo:
            root = Path(path).expanduser().resolve()
            creation.check_vacant(root)
            given = {"select.budget": budget, "model.classes": classes}
            values: dict[str, Any] = {"labeled": {"path": ""}, "pool": {"path": ""}}
            merge(values, {key: value for key, value in given.items() if value is not None})
            merge(values, settings or {})
            offered = {"labeled": labeled, "pool": pool, "model": model}
            inputs = {
                name: given
                for name, given in offered.items()
                if given is not None or name == "pool"
            }
            if labeled is None:
                values["labeled"]["path"] = None
            stored = _place(root, inputs, values, undo)
            creation.anchor_paths(values, root)
            parsed = params.parse_settings(with_teacher(values), "the options")
            parsed = parsed.model_copy(update={"model": take_over(parsed.model, root, undo)})
            preview = preflight(root, parsed)
            parsed = parsed.model_copy(update={"teacher": settle_encoder(root, parsed)})
            creation.create(root, parsed, stored)
            undo.pop_all()
            if preview:
                show(preview)
        return cls(root)

    @classmethod
    def demo(
        cls,
        path: str | Path,
        *,
        dataset: DemoData = "digits",
        data_dir: str | Path | None = None,
        rounds: int = 2,
    ) -> Self:
        """Run rounds on public data with simulated labeling. All but `digits` are downloaded."""
        from deepstate.flows.demo import demo_settings, run_demo

        root = Path(path).expanduser()
        with guarded(), progress_unless_logged():
            run_demo(root, demo_settings(dataset, Path(data_dir) if data_dir else None), rounds)
        return cls(root)


def _place(
    root: Path, inputs: dict[str, Any], values: dict[str, Any], undo: ExitStack
) -> list[Path]:
    """Name each input in the settings. Returns the files written for rows that were in memory."""
    from deepstate.api import frames

    options = params.parse_settings(values, "the options").data
    for folder in (root, root / _INPUT, root / _INPUT / "pool"):
        if not folder.exists():
            undo.callback(_remove_if_empty, folder)
    stored = []
    for name, given in inputs.items():
        if name == "model" and isinstance(given, str) and names_code(given):
            path: str | Path = given
        elif isinstance(given, str | os.PathLike):
            path = frames.existing(given)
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
