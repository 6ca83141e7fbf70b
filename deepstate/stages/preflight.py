"""What `deepstate init` checks before it makes anything."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from deepstate.datasets.readers.read import read_rows
from deepstate.errors import DeepStateError, InputError
from deepstate.stages.ingest import read_labeled
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.settings import Settings
from deepstate.workspace.stage_table import code_references, user_code

log = logging.getLogger(__name__)


def preflight(root: Path, settings: Settings) -> None:
    """Read the labeled rows and the start of the pool, and try the model on the rows."""
    was_there, copies = root.exists(), []
    root.mkdir(parents=True, exist_ok=True)
    try:
        copies = _bring_code(root, settings)
        with WorkspaceFolder(root).entered():
            _check(settings)
    except DeepStateError as error:
        for copy in copies:
            copy.unlink()
        if not was_there:
            with suppress(OSError):
                root.rmdir()
        hint = "No workspace was made. `deepstate init` takes any setting as --set KEY=VALUE."
        raise InputError(f"{error}\n{hint}") from error
    for copy in copies:
        log.info("Copied %s into the workspace. From now on, edit that copy.", copy.name)


def _bring_code(root: Path, settings: Settings) -> list[Path]:
    """Modules belong beside params.yaml, so those in the current folder are copied there."""
    names = {f"{reference.partition(':')[0]}.py" for reference in code_references(settings)}
    wanted = [name for name in sorted(names) if Path(name).is_file() and not (root / name).exists()]
    return [Path(shutil.copyfile(name, root / name)) for name in wanted]


def _check(settings: Settings) -> None:
    user_code(settings)
    rows, schema, _ = read_labeled(settings)
    log.info("Labeled: %s %s rows, %d classes", f"{len(rows):,}", rows.kind, len(schema.classes))
    pool = read_rows(Path(settings.pool.path), settings.data, labeled=False, like=schema)
    next(iter(pool), None)
    if settings.model.path:
        from deepstate.models.opening import open_checked

        open_checked(settings.model, schema, rows)
