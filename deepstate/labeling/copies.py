"""Copies of a ledger's folder."""

import filecmp
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from deepstate._files import PARTIAL_SUFFIX, atomic
from deepstate.labeling.entries import Entry

_ACTS = {
    "reopen": "reopening",
    "add_class": "new class",
    "review": "list for review",
    "add_rows": "added file",
    "rename": "change of classes",
    "erase": "erasure",
    "distrust": "labeler set aside",
    "trust": "labeler trusted again",
    "invite": "invitation",
    "revoke": "revoked link",
}


def mirror(source: Path, target: Path, names: Sequence[str] | None = None) -> None:
    """Make these files of `target`, or all of it, the same as those of `source`."""
    if names is None:
        names = files_in(source)
        for name in set(files_in(target)).difference(names):
            (target / name).unlink()
        names = [
            name
            for name in names
            if not (target / name).is_file() or not filecmp.cmp(source / name, target / name, False)
        ]
    for name in names:
        with atomic(target / name) as temporary:
            shutil.copyfile(source / name, temporary)


def files_in(folder: Path) -> list[str]:
    """The entries come last, so that a copy that is cut off names no file that it lacks."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != PARTIAL_SUFFIX)
    names = (path.relative_to(folder).as_posix() for path in files)
    return sorted(names, key=lambda name: (name.startswith("entries/"), name))


def describe(entries: Sequence[Entry]) -> str:
    """What people did in these entries, such as "20 answers and 1 new class"."""
    answers = sum(len(entry.body.get("answers", ())) for entry in entries)
    acts = Counter(_ACTS[entry.kind] for entry in entries if entry.kind in _ACTS)
    parts = [f"{answers:,} answer{'s' * (answers != 1)}"] if answers or not acts else []
    parts += (
        f"1 {act}" if count == 1 else f"{act} ({count:,} times)" for act, count in acts.items()
    )
    return " and ".join(parts)
