"""`deepstate export`."""

import tempfile
from pathlib import Path

from deepstate.api.insights import write_model_card
from deepstate.errors import InputError
from deepstate.models.exporting import export_model
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated

FORMATS = ("keras", "torch", "onnx")
_CHECKED_ROWS = 256


def export(
    workspace: WorkspaceFolder, out: str | Path | None, model: int | None, format: str | None
) -> Path:
    if format not in (None, *FORMATS):
        raise InputError(f'"{format}" is not a format. Choose from {", ".join(FORMATS)}.')
    number = history.current_model(workspace) if model is None else model
    history.check_model(workspace, number)
    name = f"model-{number}-onnx" if format == "onnx" else f"model-{number}"
    target = Path(out or workspace.root / "export" / name).expanduser().resolve()
    if out and target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} is in use. Name a new or empty folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Built beside its place and then renamed, so that a server never sees half a model.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch, workspace.entered():
        built, curated = Path(scratch, "model"), Curated(workspace)
        rows = curated.given()
        sample = rows.take(range(0, len(rows), len(rows) // _CHECKED_ROWS + 1))
        export_model(curated.model(number), built, format, sample)
        write_model_card(workspace, number, built)
        if not out and target.exists():
            target.replace(Path(scratch, "earlier"))
        built.replace(target)
    return target
