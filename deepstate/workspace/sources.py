"""What a round takes in: pool files that are new or changed, and whole, or a database's rows."""

import logging
from pathlib import Path
from time import time

from deepstate._files import being_written, file_hash, read_json, write_json
from deepstate.datasets.files import list_files, no_data, unread_types
from deepstate.errors import InputError
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Sources
from deepstate.workspace.stamps import json_hash

log = logging.getLogger(__name__)


def pool_path(workspace: WorkspaceFolder) -> Path:
    return workspace.root / Path(workspace.settings.pool.path).expanduser()


def pool_is_there(workspace: WorkspaceFolder) -> bool:
    return workspace.settings.pool.query is not None or pool_path(workspace).exists()


def collected_path(workspace: WorkspaceFolder) -> Path:
    """Where a server puts the rows of requests: in the pool if that is a folder, else beside it."""
    pool = pool_path(workspace)
    return (pool if pool.is_dir() else workspace.root) / "collected"


def lack_of_files(workspace: WorkspaceFolder) -> str | None:
    """What to tell the user of a pool folder that has nothing to read."""
    pool = pool_path(workspace)
    if not pool.is_dir() or list_files(pool):
        return None
    return (
        str(no_data(pool)) if unread_types(pool) else f"The pool {pool} is empty. Add rows to it."
    )


def new_files(workspace: WorkspaceFolder) -> dict[str, str]:
    """The hash of each pool file that no closed round has read, by its stored name.

    A database is listed too if it has new rows, with a hash of their keys.
    """
    closed, is_database = workspace.closed_rounds(), workspace.settings.pool.query is not None
    files = [] if is_database else _pool_files(pool_path(workspace), first=not closed)
    if (collected := collected_path(workspace)).is_dir():
        files = list(dict.fromkeys([*files, *list_files(collected)]))
    hashes = _hashes(workspace, files)
    read = {item for round_ in closed for item in Sources.read(round_.sources).files.items()}
    new = {name: digest for name, digest in hashes.items() if (name, digest) not in read}
    if is_database:
        from deepstate.workspace import intake

        with intake.open_database(workspace.root, workspace.settings) as query:
            if keys := query.new_keys(intake.keys_read(closed)):
                new[intake.DATABASE] = json_hash(sorted(keys))
    return new


def uncounted_files(workspace: WorkspaceFolder) -> dict[str, str]:
    """Files that were read with no count of their repeats, as far as they are still the same."""
    closed = workspace.closed_rounds()
    if not closed or closed[-1].occurrences.is_file() or workspace.settings.pool.query:
        return {}
    read = (item for round_ in closed for item in Sources.read(round_.sources).files.items())
    there = {workspace.relative(path) for path in _pool_files(pool_path(workspace), first=False)}
    return {n: h for n, h in read if n in there and file_hash(workspace.root / n) == h}


def listed(workspace: WorkspaceFolder, files: dict[str, str], *, unattended: bool) -> Sources:
    """A database's rows arrive as they are read."""
    paths = {digest: workspace.root / name for name, digest in files.items()}
    arrived = {h: path.stat().st_mtime if path.is_file() else time() for h, path in paths.items()}
    entries = workspace.ledger.head()[0]
    return Sources(files=files, entries=entries, unattended=unattended, arrived=arrived)


def _pool_files(pool: Path, *, first: bool) -> list[Path]:
    if not pool.exists():
        if first:
            raise InputError(f"The pool {pool} does not exist. Correct pool.path in params.yaml.")
        log.warning("The pool %s is not there, so only rows already taken in are used.", pool)
        return []
    files = list_files(pool)
    if not files and unread_types(pool):
        if first:
            raise no_data(pool)
        log.warning("%s", no_data(pool))
    return files


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _hashes(workspace: WorkspaceFolder, files: list[Path]) -> dict[str, str]:
    """Hash the files that are whole. One that has not been touched is not read again."""
    cache = workspace.local / "pool-hashes.json"
    known = read_json(cache) if cache.is_file() else {}
    stamps = {path: _stamp(path) for path in files}
    names = {path: workspace.relative(path) for path in files}
    changed = [path for path in files if known.get(names[path], [])[:-1] != stamps[path]]
    for path in being_written(changed):
        log.warning("%s is still being written; a later round will take it in.", path)
        del names[path]
    for path in changed:
        if path in names:
            known[names[path]] = [*stamps[path], file_hash(path)]
    write_json(cache, {name: known[name] for name in names.values()})
    return {name: known[name][-1] for name in names.values()}
