"""Renaming classes, and putting labeled rows up for review."""

from deepstate.errors import InputError
from deepstate.labeling import amending
from deepstate.labeling.cells import CellError, IdMatcher
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated


def rename_classes(
    workspace: WorkspaceFolder, old: list[str], new: str, reason: str, by: str | None, merge: bool
) -> dict[str, str]:
    curated = Curated(workspace)
    names = amending.class_changes(curated.known, curated.classes, old, new, merge=merge)
    if merge:
        # A merge cannot be undone, so a model that cannot follow it must stop it now.
        with workspace.entered():
            model = curated.model()
            model.renamed({a: b for a, b in names.items() if a in model.classes})
    amending.rename_classes(workspace.ledger, curated.known, names, reason=reason, by=by)
    return names


def request_review(
    workspace: WorkspaceFolder, ids: list[str], classes: list[str], reason: str
) -> int:
    if not ids and not classes:
        raise InputError("Name the rows to review: ids, or --class NAME.")
    curated = Curated(workspace)
    former, table = curated.known.former, curated.labeled().table
    classes = [amending.existing_class(name, curated.classes, former) for name in classes]
    keys = {key: key for key in table["key"]} | dict(zip(table["id"], table["key"], strict=True))
    try:
        chosen = [keys[row] for row in map(IdMatcher(keys, "has a label").find, ids)]
    except CellError as error:
        raise InputError(f"{error} Nothing was put up for review.") from None
    marks = curated.known.task.marks(table["label"], classes)
    chosen += table["key"][marks.sum(axis=1) > 0].tolist()
    return amending.put_up_for_review(workspace.ledger, dict.fromkeys(chosen, ""), reason=reason)
