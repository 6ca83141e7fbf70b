"""After each run: has traffic moved? It is asked also while a batch waits and no stage runs."""

import logging

from deepstate.errors import DeepStateError
from deepstate.workspace import notices, sources
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Sources
from deepstate.workspace.stamps import json_hash
from deepstate.workspace.traffic.drift import Watch, watch_file

log = logging.getLogger(__name__)

# Chat programs would take these in a quoted row for a mention or a link.
_HARMLESS = str.maketrans("<>@[]", "\u2039\u203a\uff20()")


def watch(workspace: WorkspaceFolder) -> None:
    """A source that cannot be read fails no run here. The round that takes it in says why."""
    try:
        _watch(workspace)
    except (DeepStateError, OSError) as error:
        log.warning("The newest traffic was not checked for drift: %s", error)


def _watch(workspace: WorkspaceFolder) -> None:
    rounds = [round_ for round_ in workspace.rounds() if round_.strategy.is_file()]
    if not rounds:
        return
    last, files = rounds[-1], {}
    taken = Sources.read(last.sources).files
    if not last.closed and sources.pool_is_there(workspace):
        files = dict(sources.new_files(workspace).items() - taken.items())
    before, seen = Watch.find(watch_file(workspace)) or Watch(), json_hash(taken | files)
    if before.sources == seen or not (taken or files):
        return
    from deepstate.stages.drift import find_drift

    waiting = sources.listed(workspace, dict(sorted(files.items())), unattended=True)
    if drift := find_drift(workspace, last, waiting):
        if drift.alarm:
            log.warning("%s", drift.description)
            notices.post(workspace, "drift", drift.description.translate(_HARMLESS))
        else:
            notices.withdraw(workspace, "drift")
    Watch(sources=seen, drift=drift or before.drift).write(watch_file(workspace))
