"""The answer files that people leave in `inbox/`, which a run imports."""

import logging
import shutil
from itertools import count
from pathlib import Path

from deepstate._files import being_written, write_text
from deepstate.errors import InputError, some
from deepstate.labeling.importing import import_file
from deepstate.workspace import layout, notices
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated

log = logging.getLogger(__name__)

_REASON = ".refused.txt"
# What editors, file browsers and downloads leave beside a file.
_NOT_ANSWERS = (".*", "~$*", "*~", "*.part", "*.crdownload", "*.tmp", "Thumbs.db", "desktop.ini")


def import_inbox(workspace: WorkspaceFolder) -> None:
    """Import each whole file, oldest first. One that is refused stays, beside its reason.

    A folder in the inbox names the labeler, for the files in it that name nobody.
    """
    inbox = workspace.root / layout.INBOX
    for reason in inbox.rglob(f"*{_REASON}"):
        reason.unlink()
    files = [path for path in inbox.rglob("*") if _may_hold_answers(path.relative_to(inbox), inbox)]
    files.sort(key=lambda file: file.stat().st_mtime_ns)
    unfinished, refused = being_written(files), []
    for path in files:
        name = workspace.relative(path)
        if path in unfinished:
            log.warning("%s is empty or still being written; a later run will import it.", name)
        elif problem := _import(workspace, path, path.relative_to(inbox)):
            write_text(path.with_name(path.name + _REASON), f"{problem}\n")
            log.warning("%s was refused: %s", name, problem)
            refused.append(name)
    if refused:
        message = f"Not imported: {some(sorted(refused))}. The reason lies beside each file."
        notices.post(workspace, "file_refused", message)
    else:
        notices.withdraw(workspace, "file_refused")


def _may_hold_answers(name: Path, inbox: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in name.parts)
    return (inbox / name).is_file() and not is_hidden and not any(map(name.match, _NOT_ANSWERS))


def _import(workspace: WorkspaceFolder, path: Path, name: Path) -> str | None:
    """Import the file and move it to `handoff/imported`, or else say why not."""
    if not workspace.base.training.is_file():
        return "No batch has been handed out yet. The next run tries again."
    ledger, classes = workspace.ledger, workspace.classes()
    options, stored = workspace.settings.labeling, Curated(workspace).stored()
    labeler = name.parts[0] if len(name.parts) > 1 else None
    try:
        done = import_file(path, ledger, classes, labeler=labeler, options=options, stored=stored)
    except (InputError, PermissionError) as error:
        return str(error)
    log.info("Imported %s: %d new answers, %d corrected.", name, done.new, done.corrected)
    if done.unsettled:
        log.warning("These rows had a label, and now have none: %s.", some(done.unsettled, 20))
    places = (workspace.handoff / "imported" / f"{number:04d}" for number in count(1))
    kept = next(place for place in places if not place.exists()) / name
    kept.parent.mkdir(parents=True)
    shutil.move(path, kept)
    for remark in done.remarks():
        log.warning("%s: %s", workspace.relative(kept), remark)
    return None
