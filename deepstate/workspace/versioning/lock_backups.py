"""A backup of each `dvc.lock`, since a frozen stage cannot be run again to rewrite a lost one."""

import logging
import re
from pathlib import Path

from ruamel.yaml.error import YAMLError

from deepstate._files import write_text
from deepstate.errors import DeepStateError
from deepstate.workspace import layout
from deepstate.workspace.layout import Pipeline, RoundFolder
from deepstate.workspace.versioning import lockfiles

log = logging.getLogger(__name__)


def backup_of(where: Pipeline) -> Path:
    return where.root / layout.LOCAL / "locks" / f"{where.number:04d}.lock"


def is_lost(where: Pipeline) -> bool:
    """Whether the pipeline had a `dvc.lock` that is gone."""
    if where.dvc_lock.exists():
        return False
    return _has_gone_out(where) or (where.provenance.exists() and backup_of(where).exists())


def mend(where: Pipeline) -> None:
    """Put back a `dvc.lock` that was deleted or cut short, and keep a backup of a whole one."""
    lock, backup = where.dvc_lock, backup_of(where)
    if not (lock.is_file() or is_lost(where)):
        return
    found = lock.read_bytes() if lock.is_file() else b""
    kept = backup.read_bytes() if backup.is_file() else None
    if found == kept:
        return
    if (
        found.endswith(b"\n")
        and _is_whole(lock)
        and not (kept and _is_cut_short(where, found, kept))
    ):
        write_text(backup, found.decode())
        return
    name, fault = lock.relative_to(where.root), "damaged" if lock.is_file() else "missing"
    if not kept and (_has_gone_out(where) or "frozen: true" in where.dvc_file.read_text()):
        raise DeepStateError(
            f"{lock} is {fault}, and has no backup. Restore it with `git checkout -- {name}`. If "
            f"git lacks it, delete what is left, and `dvc commit --force "
            f"{name.with_suffix('.yaml')}` records the files as they are now."
        )
    log.warning("%s was %s; recovering it.", name.as_posix(), fault)
    if kept:
        write_text(lock, kept.decode())
    else:
        lock.unlink()


def _has_gone_out(where: Pipeline) -> bool:
    """Whether a batch was picked from what the pipeline made."""
    return RoundFolder(where.root, where.number or 1).handoff.exists()


def _is_cut_short(where: Pipeline, found: bytes, kept: bytes) -> bool:
    """An older commit's lock also begins as the backup does, but its pipeline ends there too."""
    if not kept.startswith(found):
        return False
    stage = re.match(rb"  \S+:\n", kept[len(found) :])
    return not stage or b"\n" + stage[0] in where.dvc_file.read_bytes()


def _is_whole(lock: Path) -> bool:
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA
    from dvc.utils.strictyaml import YAMLValidationError, validate

    try:
        validate(lockfiles.load(lock), COMPILED_LOCKFILE_SCHEMA)
    except (ValueError, YAMLError, YAMLValidationError):
        return False
    return True
