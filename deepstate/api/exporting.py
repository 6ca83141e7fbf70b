"""`deepstate export`."""

import shutil
import tempfile
from pathlib import Path

from deepstate.api.base import WorkspaceBase
from deepstate.errors import InputError

FORMATS = ("keras", "torch", "onnx")
_CHECKED_ROWS = 256


class ExportMethods(WorkspaceBase):
    def export(
        self, out: str | Path | None = None, *, model: int | None = None, format: str | None = None
    ) -> Path:
        """Write a folder that serves without DeepState, and return its path.

        Args:
            out: a new or empty folder. The default is export/model-N in the workspace.
            model: another model than the current one.
            format: "onnx", or by default the model's own: "keras" or "torch".
        """
        if format not in (None, *FORMATS):
            raise InputError(f'"{format}" is not a format. Choose from {", ".join(FORMATS)}.')
        from deepstate.workspace import history

        workspace = self._folder()
        number = history.current_model(workspace) if model is None else model
        history.check_model(workspace, number)
        name = f"model-{number}{'-onnx' * (format == 'onnx')}"
        target = Path(out or workspace.root / "export" / name).expanduser().resolve()
        if out and target.exists() and (target.is_file() or any(target.iterdir())):
            raise InputError(f"{target} is in use. Name a new or empty folder.")
        from deepstate.api.insights import write_model_card
        from deepstate.models.exporting import export_model
        from deepstate.workspace.labeled.curated import Curated

        target.parent.mkdir(parents=True, exist_ok=True)
        # Built beside its place and then renamed, so that a server never sees half a model.
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch, workspace.entered():
            built, curated = Path(scratch, "model"), Curated(workspace)
            rows = curated.given()
            sample = rows.take(range(0, len(rows), len(rows) // _CHECKED_ROWS + 1))
            export_model(curated.model(number), built, format, sample)
            write_model_card(workspace, number, built)
            if not out:
                shutil.rmtree(target, ignore_errors=True)
            built.replace(target)
        return target
