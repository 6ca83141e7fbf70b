"""One run: collect labels and, only if there is work, start Prefect and the round's flow."""

import errno
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path

from deepstate._environment import few_full_collections
from deepstate.errors import DeepStateError
from deepstate.flows.notify import deliver, tell_of_failure
from deepstate.flows.watching import watch
from deepstate.labeling.channels import collect, handoff_path
from deepstate.reports.tracking import log_rounds
from deepstate.serving.copies import keep_ready
from deepstate.workspace import layout, notices, plan, secrets
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import BusyError, WorkspaceFolder
from deepstate.workspace.inbox import import_inbox
from deepstate.workspace.stage_table import user_code
from deepstate.workspace.versioning import git
from deepstate.workspace.versioning.dvc import versions

log = logging.getLogger(__name__)

# Free bytes without which Prefect's database cannot open, and below which a disk counts as full.
_ROOM_TO_START, _ROOM_AFTER_A_FAULT = 2**22, 2**25


def advance(workspace: WorkspaceFolder, *, proceed: bool = False, unattended: bool = False) -> bool:
    """Go on to the next handoff or the end of the round. False if there was nothing to do."""
    settings = workspace.settings
    with workspace.locked(), workspace.entered(), few_full_collections():
        secrets.clean(workspace.root / layout.PARAMS)
        workspace = WorkspaceFolder(workspace.root)  # Its settings may just have changed.
        try:
            with _blaming_a_full_disk(workspace.root):
                worked = _advance(workspace, proceed, unattended)
        except BusyError:
            raise
        except Exception as error:
            tell_of_failure(workspace, str(error))
            raise
        notices.withdraw(workspace, "run_failed")
        _announce_batch(workspace)
        watch(workspace)
        deliver(workspace)
        log_rounds(workspace)
        if settings.git.commit:
            message = f"Record round {len(workspace.rounds())} of DeepState"
            git.commit(workspace.root, message, user_code(settings))
    return worked


def _require_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


@contextmanager
def _blaming_a_full_disk(folder: Path) -> Iterator[None]:
    """Prefect's server tells of one as HTTP 500, and SQLite, HDF5 and NumPy each in their way."""
    try:
        yield
    except DeepStateError:
        raise
    except Exception:
        _require_room(folder, _ROOM_AFTER_A_FAULT)
        raise


def _advance(workspace: WorkspaceFolder, proceed: bool, unattended: bool) -> bool:
    plan.warn_of_idle_settings(workspace)
    import_inbox(workspace)
    if workspace.ledger.entries():
        labeling = workspace.settings.labeling
        if count := collect(workspace.ledger, workspace.handoff, labeling, workspace.classes()):
            log.info("Collected %s new answers.", f"{count:,}")
    with versions(workspace) as dvc:
        steps = plan.steps(workspace, dvc, proceed=proceed, unattended=unattended)
        due = next(steps, None) is not None
        dvc.add_ledger()
    if due:
        _require_room(workspace.root, _ROOM_TO_START)
        run_flow(workspace, proceed, unattended=unattended)
    return due


def run_flow(workspace: WorkspaceFolder, proceed: bool, *, unattended: bool) -> None:
    with session_of(workspace):
        from deepstate.flows.round import round_flow

        round_flow(str(workspace.root), proceed, unattended)
    keep_ready(workspace)


def session_of(workspace: WorkspaceFolder) -> AbstractContextManager[None]:
    from deepstate.flows.runtime import prefect_session

    if "great_expectations" not in sys.modules:
        log.info("Starting Prefect")
    return prefect_session(workspace.local / "prefect", meanwhile=_import_libraries)


def _import_libraries() -> None:
    """What every run with work needs. A model's framework is left to the stage that uses it."""
    for name in ("prefect.main", "great_expectations"):
        import_module(name)


def _announce_batch(workspace: WorkspaceFolder) -> None:
    """At the end of every run, so that a crash after the handoff cannot lose the notice."""
    rounds = workspace.rounds()
    if rounds and not rounds[-1].closed and (name := current_batch(rounds[-1])):
        path = handoff_path(workspace.handoff, name)
        notices.post(workspace, "batch_ready", f"Round {len(rounds)} is ready to label: {path}")
    else:
        notices.withdraw(workspace, "batch_ready")
