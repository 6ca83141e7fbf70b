"""A model outside its workspace: `deepstate export`, and serving the folder that it writes."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from deepstate._servers import Server
from deepstate.errors import InputError
from deepstate.models import confidence
from deepstate.serving.about import ABOUT
from deepstate.serving.copies import copy_of, graph_of
from deepstate.serving.mlflow_export import write_mlflow_model
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder

FORMATS = ("keras", "torch", "onnx", "mlflow")


def export(
    workspace: WorkspaceFolder, out: str | Path | None, model: int | None, format: str | None
) -> Path:
    from deepstate.api.insights import write_model_card

    if format not in (None, *FORMATS):
        raise InputError(f'"{format}" is not a format. Choose from {", ".join(FORMATS)}.')
    number = history.current_model(workspace) if model is None else model
    history.check_model(workspace, number)
    name = f"model-{number}-{format}" if format in ("onnx", "mlflow") else f"model-{number}"
    target = Path(out or workspace.root / "export" / name).expanduser().resolve()
    if out and target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} is in use. Name a new or empty folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Built beside its place and then renamed, so that a server never sees half a model.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch, workspace.entered():
        built = Path(scratch, "model")
        if format == "onnx":
            shutil.copytree(graph_of(workspace, number), built)
        elif format == "mlflow":
            write_mlflow_model(graph_of(workspace, number), built)
        else:
            _write_own_format(workspace, number, format, built)
        write_model_card(workspace, number, built)
        _put_in_place(built, target)
    return target


def _write_own_format(
    workspace: WorkspaceFolder, number: int, format: str | None, folder: Path
) -> None:
    from deepstate.serving.preparing import write_model
    from deepstate.workspace.labeled.curated import Curated

    curated = Curated(workspace)
    write_model(curated, curated.model(number), folder, format)
    copy = copy_of(workspace, number)
    for name in (ABOUT, confidence.FILE):
        with suppress(FileNotFoundError):
            shutil.copyfile(copy / name, folder / name)
    if (copy / "model.onnx").is_file() and not (folder / "model.onnx").is_file():
        shutil.copytree(copy, folder / "onnx")


def _put_in_place(built: Path, target: Path) -> None:
    """An earlier export is deleted only once the new one has its name."""
    earlier = target.with_name(f".{target.name}.earlier")
    if target.exists():
        shutil.rmtree(earlier, ignore_errors=True)
        target.replace(earlier)
    try:
        built.replace(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.replace(target)
    shutil.rmtree(earlier, ignore_errors=True)


def serve_export(folder: Path, host: str, port: int, trust: bool) -> Server:
    from deepstate.serving.server import serving_model

    return Server(serving_model(folder, host, port, trust=trust))
