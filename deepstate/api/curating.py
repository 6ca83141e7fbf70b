"""Changing the labeled data and its classes, and exporting the result."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepstate.api.base import WorkspaceBase

if TYPE_CHECKING:
    import pandas as pd

    from deepstate.workspace.labeled.adding import Added


class CuratingMethods(WorkspaceBase):
    """Each change is an entry in the ledger, with its `reason` and who it is `by`: your login,
    unless you name someone. The next training sees it."""

    def add_data(
        self,
        rows: Any,
        *,
        reason: str = "",
        by: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "Added":
        """Add rows that were labeled elsewhere, in any form that `create` takes.

        `settings` changes `data.*` for rows that are laid out unlike the workspace's own.
        """
        from deepstate.api.frames import as_file, existing
        from deepstate.api.settings import merge
        from deepstate.workspace.labeled.adding import add_rows
        from deepstate.workspace.labeled.recovery import version_labels
        from deepstate.workspace.params import parse_settings

        workspace = self._folder()
        # `labels_path` goes with the first labeled file only.
        values = merge(workspace.settings.model_dump(mode="json"), {"data.labels_path": None})
        data = parse_settings(merge(values, settings or {}), "the options").data
        if data.labels_path:
            data = data.model_copy(update={"labels_path": str(existing(data.labels_path))})
        with as_file(rows, data) as (path, data), workspace.locked(), workspace.entered():
            added = add_rows(workspace, path, data, reason=reason, by=by)
        version_labels(workspace)
        return added

    def export_data(self, file: str | Path | None = None) -> "pd.DataFrame":
        """Every labeled row with today's label: `id`, `text` if text, `label`, `split`, `origin`.

        With `file`, a .csv, .parquet or .jsonl, it is also written, with its arrays beside it.
        """
        from deepstate.workspace.labeled import exporting
        from deepstate.workspace.labeled.curated import Curated

        workspace = self._folder()
        path = None if file is None else Path(file).expanduser().resolve()
        if path:
            exporting.check_target(workspace, path)
        rows = Curated(workspace).labeled()
        return exporting.write_export(rows, path) if path else exporting.table_of(rows)

    def classes(self) -> list[str]:
        """The classes under today's names."""
        return self._folder().classes()

    def rename_class(
        self, old: str, new: str, *, reason: str = "", by: str | None = None
    ) -> dict[str, str]:
        """Rename a class in every label and model. Returns the new name by the old."""
        return self._rename([old], new, reason, by, merge=False)

    def merge_classes(
        self, classes: Iterable[str], into: str, *, reason: str = "", by: str | None = None
    ) -> dict[str, str]:
        """Make one class of several. `into` is one of them, another class or a new name."""
        names = [classes] if isinstance(classes, str) else list(classes)
        return self._rename(names, into, reason, by, merge=True)

    def _rename(
        self, old: list[str], new: str, reason: str, by: str | None, *, merge: bool
    ) -> dict[str, str]:
        from deepstate.labeling.amending import class_changes, rename_classes
        from deepstate.workspace.labeled.curated import Curated
        from deepstate.workspace.labeled.recovery import version_labels

        workspace = self._folder()
        curated = Curated(workspace)
        names = class_changes(
            curated.known, curated.classes, [*map(str, old)], str(new), merge=merge
        )
        if merge:
            # A merge cannot be undone, so a model that cannot follow it must stop it now.
            with workspace.entered():
                model = curated.model()
                model.renamed({a: b for a, b in names.items() if a in model.classes})
        rename_classes(workspace.ledger, curated.known, names, reason=reason, by=by)
        version_labels(workspace)
        return names
