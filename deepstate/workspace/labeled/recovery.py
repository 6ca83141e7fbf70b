"""Keeping labels through accidents: versioning them, restoring them, and joining two clones'."""

import json
import logging
import shutil
import sqlite3
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from deepstate.errors import DeepStateError, InputError
from deepstate.labeling import copies, joining
from deepstate.labeling.entries import BOOKKEEPING, ORIGIN, Entry
from deepstate.labeling.joining import Pin
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.resolve import resolve
from deepstate.workspace import layout, migration, params, records
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import LedgerHead, Marker
from deepstate.workspace.settings import GitOptions
from deepstate.workspace.versioning import git
from deepstate.workspace.versioning.dvc import version_ledger

log = logging.getLogger(__name__)

_POINTERS = (layout.LEDGER_HEAD, f"{layout.LEDGER}.dvc")
_PIPELINES = ("dvc.yaml", "dvc.lock", "data/base", layout.ROUNDS)


def version_labels(workspace: WorkspaceFolder) -> None:
    """Put new entries in DVC. They are on disk by now, so a failure here is only a warning."""
    try:
        keep_settings(workspace)
        version_ledger(workspace)
    except (OSError, sqlite3.Error, DeepStateError) as error:
        log.warning(
            "The change is recorded, but is not in DVC yet (%s). The next `deepstate run` adds it.",
            getattr(error, "strerror", None) or error,
        )


def keep_settings(workspace: WorkspaceFolder) -> None:
    """So that `revive` can make a workspace around the backup."""
    copies.mirror(workspace.root, workspace.backups.parent, [layout.PARAMS])


def revive(folder: Path) -> None:
    """Make `folder` a workspace again, if `git clean` took one that was never committed."""
    root = folder.resolve()
    # In a larger repository, the folder itself is gone.
    left = next(path for path in (root, *root.parents) if path.is_dir())
    kept = WorkspaceFolder(left).backups.parent / root.relative_to(left)
    if not (root / layout.MARKER).exists() and (kept / layout.PARAMS).is_file():
        if not (root / layout.PARAMS).exists():
            copies.mirror(kept, root, [layout.PARAMS])
        stored = migration.format_of(params.read_values(root / layout.PARAMS))
        Marker(format=stored).write(root / layout.MARKER)


def set_aside_backup(workspace: WorkspaceFolder) -> Path | None:
    """Stop holding the ledger to its backup. Returns where the backup went, if it had more."""
    ledger = workspace.unchecked_ledger
    if ledger.backup is None or not (lost := ledger.lost()):
        return None
    place = ledger.backup.rename(_free_place(workspace, "set-aside"))
    log.warning(
        "A ledger with %s that this one lacks is kept in %s. `deepstate labels join` with that "
        "path takes it in.",
        copies.describe(lost),
        place,
    )
    return place


def restore(workspace: WorkspaceFolder) -> list[Entry]:
    """Bring back from the backup what the ledger has lost. Returns people's entries among that."""
    if workspace.in_conflict:
        return join(workspace, None)
    back = _replace(workspace, [])
    _withdraw_batches_of_lost_rounds(workspace)
    version_labels(workspace)
    return back


def join(workspace: WorkspaceFolder, other: str | Path | None) -> list[Entry]:
    """Take in the ledger of a folder or a git revision: by default, of the merge under way."""
    if conflict := workspace.in_conflict:
        _settle_pipelines(workspace)
    if other is not None and (folder := Path(other).expanduser()).is_dir():
        taken = _replace(workspace, [_ledger_in(folder)])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            revisions = enumerate(_revisions(workspace, other))
            fetched = [_fetch(workspace, name, Path(scratch, str(n))) for n, name in revisions]
            taken = _replace(workspace, list(filter(None, fetched)))
    if conflict:
        # Git is in the middle of a merge, which is the user's to conclude.
        workspace.settings = workspace.settings.model_copy(update={"git": GitOptions(commit=False)})
    version_labels(workspace)
    if conflict:
        git.output(workspace.root, "add", "--", *_POINTERS)
    return taken


def _ledger_in(folder: Path) -> Ledger:
    if not (folder / "entries").is_dir():
        folder = WorkspaceFolder.find(folder).root / layout.LEDGER
    ledger = Ledger(folder)
    found, damage = ledger.read()
    if damage or not found:
        fault = f"is damaged: {damage[0]}" if damage else "is empty or missing"
        raise InputError(f"The ledger {folder} {fault}. Mend it there, as with `dvc pull`.")
    return ledger


def _settle_pipelines(workspace: WorkspaceFolder) -> None:
    """Taking labels freezes stages, which git cannot merge with a side that went on to train."""
    listing = ("diff", "--name-only", "--relative", "--diff-filter=U", "--", *_PIPELINES)
    unmerged = git.output(workspace.root, *listing).splitlines()
    if any(Path(name).name != "dvc.yaml" for name in unmerged):
        other = (
            git.output(workspace.root, "rev-parse", "--quiet", "--verify", "MERGE_HEAD")[:8]
            or "HEAD"
        )
        raise DeepStateError(
            "Both clones have also run a round, and only one of the two can stay. Take the other "
            f"clone's with `git checkout --no-overlay {other} -- {' '.join(_PIPELINES)}`, "
            "then run `deepstate labels join` again. The answers of both are kept."
        )
    for name in unmerged:
        ours, theirs = (git.output(workspace.root, "show", f":{n}:./{name}") for n in (2, 3))
        side = "--ours" if ours.count("frozen:") > theirs.count("frozen:") else "--theirs"
        git.output(workspace.root, "checkout", side, "--", name)
        git.output(workspace.root, "add", "--", name)


def _withdraw_batches_of_lost_rounds(workspace: WorkspaceFolder) -> None:
    """Git may have taken whole rounds. Their answers stay, and the rest can be picked again."""
    known = resolve(workspace.ledger.entries())
    for name, ask in known.batches.items():
        round_ = layout.RoundFolder(workspace.root, ask.round)
        if not (name in known.withdrawn or round_.opening.exists() or round_.dvc_file.exists()):
            workspace.ledger.withdraw(name)
            log.warning(
                "The files of %s are gone, so `deepstate run` opens it anew. Its labels are kept. "
                "Import any further answers to %s first, or their rows may be asked for again.",
                round_,
                name,
            )


def _replace(workspace: WorkspaceFolder, others: Sequence[Ledger]) -> list[Entry]:
    """Put in the ledger's place the join of it, its backup and these."""
    ledger, conflict = workspace.unchecked_ledger, workspace.in_conflict
    backup, scratch = Ledger(workspace.ledger_backup), workspace.local / "joining"
    with workspace.locked(), ledger.locked(mending=True):
        before, damage = ledger.read()
        ledgers, head = [*others, ledger, backup], _head(workspace)
        if not damage and not any(one.read()[0] for one in ledgers) and not head[0]:
            return []
        trunk = _trunk(workspace, ledgers, head)
        shutil.rmtree(scratch, ignore_errors=True)
        joined = joining.join(trunk, [o for o in ledgers if o is not trunk], scratch / "labels")
        # The backup first: whatever happens next, `labels restore` then finishes the work.
        copies.mirror(joined.folder, backup.folder)
        changed = joined.entries() != before or bool(damage or ledger.verify())
        if changed:
            shutil.move(
                ledger.folder, _free_place(workspace, "damaged") if damage else scratch / "0"
            )
            shutil.move(joined.folder, ledger.folder)
        if changed or conflict:
            # Then DVC takes the ledger anew, also where `dvc gc` has emptied its cache.
            LedgerHead(entries=0, hash=ORIGIN).write(workspace.root / layout.LEDGER_HEAD)
            (workspace.root / _POINTERS[1]).unlink(missing_ok=True)
        shutil.rmtree(scratch)
    for fault in ledger.verify():
        log.warning("%s, and no copy has it. `dvc pull` may.", fault)
    had = {entry.identity for entry in before}
    return [e for e in ledger.entries() if e.identity not in had and e.kind not in BOOKKEEPING]


def _trunk(workspace: WorkspaceFolder, ledgers: Sequence[Ledger], head: Pin) -> Ledger:
    notes = (path for r in workspace.rounds() for path in (r.opening, r.cutoff))
    trunk = joining.choose_trunk(ledgers, [_pin(path) for path in notes if path.is_file()], head)
    hashes = {name for one in ledgers for e in one.read()[0] for name in (e.hash, e.identity)}
    if trunk is None or (head[0] and head[1] not in hashes):
        raise DeepStateError(
            "No copy here has the whole ledger that this commit was made with. Nothing was "
            f"changed. Get it with `dvc checkout --force {layout.LEDGER}` or `dvc pull --force`, "
            "then run this command again."
        )
    return trunk


def _head(workspace: WorkspaceFolder) -> Pin:
    path = workspace.root / layout.LEDGER_HEAD
    return _pin(path) if path.is_file() and not workspace.in_conflict else (0, ORIGIN)


def _pin(path: Path) -> Pin:
    noted = records.Pin.read(path)
    return noted.entries, noted.hash


def _revisions(workspace: WorkspaceFolder, named: str | Path | None) -> list[str]:
    def commits(*names: str) -> list[str]:
        verify = ("rev-parse", "--quiet", "--verify", "--end-of-options")
        return [found for name in names if (found := git.output(workspace.root, *verify, name))]

    if named is not None:
        if not (found := commits(f"{named}^{{commit}}")):
            raise InputError(f'"{named}" is neither a folder nor a revision that git knows.')
        return found
    if workspace.in_conflict:
        theirs = commits("MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD")[:1] or commits("stash")
        return theirs + commits("HEAD")
    if not (found := commits("@{upstream}")):
        raise InputError(
            "Git is in no merge, and the branch has no upstream. Name the other clone's folder, "
            "or a git revision."
        )
    return found


def _fetch(workspace: WorkspaceFolder, commit: str, folder: Path) -> Ledger | None:
    """A commit's ledger, from DVC's cache or remote. None if it has none, or is a part of ours."""
    from dvc.api import DVCFileSystem

    head = json.loads(
        git.output(workspace.root, "show", f"{commit}:./{layout.LEDGER_HEAD}") or "{}"
    )
    here, damage = workspace.unchecked_ledger.read()
    if not head or (not damage and joining.holds(here, (head["entries"], head["hash"]))):
        return None
    try:
        DVCFileSystem(str(workspace.root), rev=commit).get(
            layout.LEDGER, str(folder), recursive=True
        )
        Ledger(folder).head(head["entries"])
    except Exception as error:  # Each kind of remote fails in its own way.
        raise DeepStateError(
            f"The labels of commit {commit[:8]} could not be had from DVC's cache or remote "
            f"({error}). Nothing was changed. Have `dvc push` run in the other clone, or name its "
            "folder: `deepstate labels join FOLDER`."
        ) from error
    return Ledger(folder)


def _free_place(workspace: WorkspaceFolder, kind: str) -> Path:
    return workspace.backups / f"{kind}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
