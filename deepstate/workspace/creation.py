"""Making a workspace."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deepstate._files import write_text
from deepstate.errors import InputError
from deepstate.models.options import names_code
from deepstate.workspace import layout, params, secrets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.recovery import set_aside_backup
from deepstate.workspace.records import Marker
from deepstate.workspace.settings import Settings
from deepstate.workspace.stage_table import base_stages
from deepstate.workspace.versioning import dvc, git, pipelines

_PATHS = {
    "labeled": ["path"],
    "pool": ["path"],
    "data": ["labels_path"],
    "split": ["validation_path", "test_path"],
    "gate": ["must_pass"],
    "model": ["path", "weights", "tokenizer", "vocabulary"],
}


def check_vacant(root: Path) -> None:
    """A folder may hold the user's data and code, but nothing that a workspace would overwrite."""
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file. Name a folder.")
    if (root / layout.MARKER).exists():
        raise InputError(f"{root} is already a workspace. Run it, or name another folder.")
    for name in (layout.PARAMS, "dvc.yaml", "data/base", layout.ROUNDS, layout.LEDGER):
        if (root / name).exists():
            raise InputError(f"{root} already has its own {name}. Name another folder.")


def create(root: Path, settings: Settings, stored: Sequence[Path] = ()) -> WorkspaceFolder:
    """`stored` are input files that we wrote, so that an erasure reaches into them."""
    check_vacant(root)
    root.mkdir(parents=True, exist_ok=True)
    workspace = WorkspaceFolder(root)
    git.write_ignores(workspace.root)
    dvc.initialise(workspace.root)
    set_aside_backup(workspace)
    write_settings(root, settings)
    (root / layout.INBOX).mkdir(exist_ok=True)
    ours = [path.relative_to(root).as_posix() for path in stored]
    Marker(format=layout.FORMAT, stored_inputs=ours).write(root / layout.MARKER)
    with workspace.entered():
        pipelines.write_pipeline(workspace.base, base_stages(workspace.base, workspace.settings))
    if settings.teacher.revision:
        with dvc.versions(workspace) as versions:
            versions.add_encoders()
    return workspace


def write_settings(root: Path, settings: Settings) -> None:
    write_text(root / layout.PARAMS, secrets.move_out(params.render_short(settings)))


def _is_code(section: dict[str, Any], key: str) -> bool:
    return names_code(section[key]) and not Path(section[key]).exists()


def anchor_paths(values: dict[str, Any], root: Path) -> None:
    """Make paths typed in the current folder hold in the workspace, even after it is moved."""
    for section, keys in _PATHS.items():
        own = values.get(section)
        if isinstance(own, dict) and (own.get("query") or "://" in str(own.get("path"))):
            own["path"] = _anchored_database(own["path"], root)
            continue
        for key in keys:
            if isinstance(own, dict) and isinstance(own.get(key), str) and not _is_code(own, key):
                own[key] = WorkspaceFolder(root).relative(Path(own[key]).expanduser().resolve())
    teacher = values.get("teacher")
    if isinstance(teacher, dict) and (folder := Path(str(teacher.get("encoder")))).is_dir():
        teacher["encoder"] = WorkspaceFolder(root).relative(folder.resolve())
    for section in ("labeled", "pool"):
        path = root / (values[section]["path"] or layout.PARAMS)
        if (root / layout.MARKER).is_relative_to(path):
            raise InputError(
                f"{path} would hold the workspace's own files, which would then be read as data. "
                f"Put the {section} rows in a folder of their own, or the workspace elsewhere."
            )


def _anchored_database(address: str, root: Path) -> str:
    scheme, _, place = address.partition(":///")
    if not scheme.startswith("sqlite") or not place or "$" in place:
        return address
    return f"{scheme}:///{WorkspaceFolder(root).relative(Path(place).expanduser().resolve())}"
