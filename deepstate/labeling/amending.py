"""Changes that need the user's word: asking for rows again, reviews, and the classes."""

import logging
import shlex
from collections.abc import Collection, Mapping, Sequence

from deepstate.datasets.classes import match_label
from deepstate.datasets.task import ONE_CLASS, Task
from deepstate.errors import InputError, did_you_mean, some
from deepstate.labeling.cells import CellError, IdMatcher, verdict_in
from deepstate.labeling.entries import user_name
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.resolve import Resolution, resolve

log = logging.getLogger(__name__)


def reopen_rows(
    ledger: Ledger, options: LabelingOptions, ids: Sequence[str], states: Collection[str]
) -> int:
    """Reopen these rows, and all in these states. Returns how many there were.

    A row that is chosen by its state keeps the labels that it has so far.
    """
    with ledger.locked():
        known = resolve(ledger.entries(), options)
        try:
            named = list(dict.fromkeys(map(IdMatcher(known.batch_of).find, ids)))
        except CellError as error:
            raise InputError(f"{error} Nothing was reopened.") from None
        chosen = [
            row for row in known.rows() if known.outcome(row).state in states and row not in named
        ]
        if named:
            ledger.reopen(named, user_name(), keep_labels=False)
        if chosen:
            ledger.reopen(chosen, user_name(), keep_labels=True)
    return len(named) + len(chosen)


def put_up_for_review(
    ledger: Ledger, notes: Mapping[str, str], *, reason: str, by: str | None = None
) -> int:
    """List these rows, by their keys and each with a note, for review on the page.

    They keep their labels meanwhile, and count against no budget. Returns how many are new.
    """
    with ledger.locked():
        known = resolve(ledger.entries())
        if ids := [row for row in notes if not known.awaits_review(row)]:
            noted = {row: notes[row] for row in ids if notes[row]}
            ledger.change("review", by=by, reason=reason, ids=ids, notes=noted)
    return len(ids)


def add_class(ledger: Ledger, classes: Sequence[str], name: str, task: Task = ONE_CLASS) -> str:
    """Add a class, and return its name as stored."""
    task.check_class(name := _class_name(name))
    with ledger.locked():
        known = resolve(ledger.entries())
        existing = match_label(name, [*classes, *known.added_classes])
        if existing is not None:
            raise InputError(f'"{existing}" is a class already.')
        ledger.add_class(name, user_name())
    _warn_of_new_meaning(name, known.former)
    return name


def class_changes(
    known: Resolution, classes: Sequence[str], old: Sequence[str], new: str, *, merge: bool
) -> dict[str, str]:
    """The new name of each class that changes. Only a `merge` may give several the same."""
    known.task.check_class(new := _class_name(new))
    sources = list(dict.fromkeys(existing_class(name, classes, known.former) for name in old))
    others = [name for name in classes if name not in sources]
    target = match_label(new, others)
    if target and not merge:
        mend = shlex.join(["deepstate", "classes", "merge", *sources, "--into", target])
        raise InputError(f'"{target}" is a class already. `{mend}` makes one class of both.')
    if merge and len(sources) + bool(target) < 2:
        raise InputError(
            f'A merge needs two classes, and "{new}" is not a second one.'
            f"{did_you_mean(new, others)} `deepstate classes rename` gives a class a new name."
        )
    new = target or new
    if not (names := {name: new for name in sources if name != new}):
        raise InputError(f'The class is called "{new}" already.')
    if len({names.get(name, name) for name in classes}) < 2 <= len(classes):
        raise InputError("That would leave one class, and a classifier needs two.")
    return names


def rename_classes(
    ledger: Ledger, known: Resolution, names: Mapping[str, str], *, reason: str, by: str | None
) -> None:
    """Record the `class_changes` that were worked out from `known`."""
    with ledger.locked():
        if any(entry.kind in ("rename", "add_class") for entry in ledger.entries()[known.count :]):
            raise InputError("Someone has changed the classes just now. Check them, and try again.")
        ledger.change("rename", by=by, reason=reason, names=dict(names))
    for name in set(names.values()):
        _warn_of_new_meaning(name, {a: b for a, b in known.former.items() if b not in names})


def _class_name(name: str) -> str:
    name = " ".join(name.split())
    if not name or not name.isprintable():
        raise InputError("A class needs a name of printable characters.")
    return name


def existing_class(name: str, classes: Sequence[str], former: Mapping[str, str]) -> str:
    if (found := match_label(name, classes)) is not None:
        return found
    if name in former:
        raise InputError(f'"{name}" is called "{former[name]}" by now. Nothing was changed.')
    hint = did_you_mean(name, classes) or f" The classes are {some(classes)}."
    raise InputError(f'"{name}" is not a class.{hint}')


def _warn_of_new_meaning(name: str, former: Mapping[str, str]) -> None:
    if verdict_in(name):
        log.warning('A cell that says "%s" is now a label. It no longer passes over the row.', name)
    if name in former:
        log.warning(
            '"%s" was once the name of "%s". In files that are still out, it no longer means that.',
            name,
            former[name],
        )
