"""Checking a workspace, and tracing its history."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepstate.errors import InputError
from deepstate.workspace.audit import verify as hashes
from deepstate.workspace.audit.lineage import model_lineage
from deepstate.workspace.audit.openlineage import events
from deepstate.workspace.audit.row_lineage import row_lineage
from deepstate.workspace.folder import WorkspaceFolder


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


def verify(workspace: WorkspaceFolder, replay: int | None) -> Verification:
    found = hashes.verify(workspace)
    if found.damage or replay is None:
        return Verification(found.files, found.damage, found.notes, [], [])
    from deepstate.stages.replay import replay_round

    again = replay_round(workspace, replay)
    return Verification(found.files, [], found.notes + again.notes, again.stages, again.differences)


def marker_damage(folder: Path) -> list[str]:
    """Damage to the one file without which a workspace cannot even be opened."""
    return hashes.marker_damage(folder)


def lineage(
    workspace: WorkspaceFolder, row: str | None, model: int | None, openlineage: bool
) -> Any:
    if (row is not None) + (model is not None) + openlineage > 1:
        raise InputError("Give only one of a row's id, --model and --openlineage.")
    if openlineage:
        return events(workspace)
    return model_lineage(workspace, model) if row is None else row_lineage(workspace, str(row))
