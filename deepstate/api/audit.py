"""`deepstate verify`: checking a workspace's hashes, and replaying a round."""

from dataclasses import dataclass

from deepstate.workspace.audit import verify as hashes
from deepstate.workspace.audit.verify import marker_damage as marker_damage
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
