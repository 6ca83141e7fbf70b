"""Tell DVC of the blanked files, so that `dvc checkout` and `dvc push` give those and no others."""

from collections.abc import Mapping
from pathlib import Path

from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning import lockfiles
from deepstate.workspace.versioning.cache import Cache
from deepstate.workspace.versioning.journal import Journal

# The md5 of each file.
Hashes = Mapping[Path, str]


def relock(
    workspace: WorkspaceFolder, journal: Journal, cache: Cache, before: Hashes, after: Hashes
) -> None:
    """Stage each `dvc.lock` with the new hashes, and add the staged files to the cache.

    A hash that did not match the files before stays, so that no damage is passed off as sound.
    """
    changed = {path: md5 for path, md5 in after.items() if md5 != before[path]}
    for path, md5 in changed.items():
        cache.add_file(journal.staged[path], md5)
    touched = {folder for path in changed for folder in path.parents}
    for where in (workspace.base, *workspace.rounds()):
        if not where.dvc_lock.is_file():
            continue
        lock, is_new = lockfiles.load(where.dvc_lock), False
        for stage in lock["stages"].values():
            for item in (*stage.get("deps", ()), *stage.get("outs", ())):
                folder = workspace.root / item["path"]
                if folder in changed and item["md5"] == before[folder]:
                    item["md5"], is_new = changed[folder], True
                    item["size"] = journal.staged[folder].stat().st_size
                elif folder in touched and item["md5"] == lockfiles.listing_md5(
                    _in(folder, before)
                ):
                    listing, is_new = _in(folder, after), True
                    files = (journal.staged.get(folder / name, folder / name) for name in listing)
                    item["md5"] = lockfiles.listing_md5(listing)
                    item["size"] = sum(file.stat().st_size for file in files)
                    cache.add_listing(listing)
        if is_new:
            journal.stage(where.dvc_lock).write_bytes(lockfiles.dump_lock(lock["stages"]).encode())


def _in(folder: Path, hashes: Hashes) -> lockfiles.Listing:
    files = (path for path in folder.rglob("*") if path in hashes)
    return {path.relative_to(folder).as_posix(): hashes[path] for path in files}
