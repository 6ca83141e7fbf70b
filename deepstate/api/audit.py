"""Checking a workspace, tracing its history, and changing what is in service."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from deepstate.api.base import WorkspaceBase
from deepstate.errors import InputError

if TYPE_CHECKING:
    from deepstate.workspace.erasure.erase import Erasure


@dataclass(frozen=True)
class Verification:
    """What `Workspace.verify` found. It is true if the workspace is intact and replays the same.

    Attributes:
        files: how many files were hashed.
        damage: each file that was changed or is missing, in a line.
        notes: what is worth knowing and is no damage.
        replayed: the stages that were rebuilt.
        differences: each rebuilt file that is not the same as the stored one.
    """

    files: int
    damage: list[str]
    notes: list[str]
    replayed: list[str]
    differences: list[str]

    def __bool__(self) -> bool:
        return not (self.damage or self.differences)


class AuditMethods(WorkspaceBase):
    def verify(self, *, replay: int | None = None) -> Verification:
        """Rehash everything and, if all is intact, rebuild the closed round `replay`."""
        from deepstate.workspace.audit.verify import verify

        workspace = self._folder()
        found = verify(workspace)
        if found.damage or replay is None:
            return Verification(found.files, found.damage, found.notes, [], [])
        from deepstate.stages.replay import replay_round

        again = replay_round(workspace, replay)
        notes = found.notes + again.notes
        return Verification(found.files, [], notes, again.stages, again.differences)

    def lineage(
        self, row: str | None = None, *, model: int | None = None, openlineage: bool = False
    ) -> Any:
        """What became of a row, or what made a model: by default the current one.

        The result is that of `deepstate lineage --json`: a dictionary, or a list of events.
        """
        from deepstate.workspace.audit.lineage import model_lineage
        from deepstate.workspace.audit.openlineage import events
        from deepstate.workspace.audit.row_lineage import row_lineage

        if (row is not None) + (model is not None) + openlineage > 1:
            raise InputError("Give only one of a row's id, --model and --openlineage.")
        if openlineage:
            return events(self._folder())
        if row is None:
            return model_lineage(self._folder(), model)
        return row_lineage(self._folder(), str(row))

    def rollback(self, model: int | None = None, *, reason: str = "") -> dict[str, Any]:
        """Make an earlier model current: by default, the one that the current model replaced.

        Returns the event as it is recorded, with `from`, `to`, `time`, `by` and `reason`.
        """
        from deepstate.workspace import history
        from deepstate.workspace.versioning import git

        workspace = self._folder()
        with workspace.locked():
            event = history.roll_back(workspace, model, reason)
            git.record(workspace, f"Roll back to model {event['to']}")
        return event

    def promote(self, model: int, *, reason: str) -> dict[str, Any]:
        """Put a model that the gate rejected in service. Returns the event, as `rollback` does."""
        from deepstate.workspace import history
        from deepstate.workspace.versioning import git

        workspace = self._folder()
        with workspace.locked():
            event = history.promote(workspace, model, reason)
            git.record(workspace, f"Promote model {model}")
        return event

    def erase(
        self,
        ids: str | Iterable[str],
        *,
        reason: str = "",
        by: str | None = None,
        dry_run: bool = False,
    ) -> "Erasure":
        """Remove rows and their content for good, without asking. `dry_run` only says what goes."""
        from deepstate.workspace.erasure.erase import erase

        names = [ids] if isinstance(ids, str) else [str(row) for row in ids]
        return erase(self._folder(), names, by=by, reason=reason, dry_run=dry_run)
