"""Do the steps that `workspace.plan` yields. The round's flow runs each as a Prefect task."""

import logging

from deepstate.reports.answers import how_good
from deepstate.reports.summary import on_labelers
from deepstate.stages.job import Job, Runner, one_by_one, run_stage, settings_for
from deepstate.workspace import batches, history, notices, plan
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import VerdictRecord
from deepstate.workspace.versioning.dvc import Versions

log = logging.getLogger(__name__)


def perform(
    step: plan.Step, workspace: WorkspaceFolder, dvc: Versions, run_shards: Runner = one_by_one
) -> None:
    match step:
        case plan.RunStage(where, stage):
            log.info("%s: %s", where, stage.doing)
            run_stage(workspace, where, stage, run_shards)
            dvc.commit(where, stage.name)
        case plan.HandOff(round_):
            log.info("%s: handing off the batch", round_)
            batches.name_batch(workspace, round_)
            plan.offer(workspace, round_)
            dvc.add_ledger()
        case plan.Close(round_):
            _close(round_, workspace, dvc)


def _close(round_: RoundFolder, workspace: WorkspaceFolder, dvc: Versions) -> None:
    job = Job(workspace, round_, settings_for(round_), position=round_.cutoff)
    workspace.ledger.close(round_.number, job.settings.labeling.answers_per_row)
    dvc.add_ledger()
    if not workspace.settings.pool.keep_traces:
        dvc.discard(round_, round_.candidate_traces)
    history.close(workspace, round_, job.curated.known)
    _announce(round_, workspace)


def _announce(round_: RoundFolder, workspace: WorkspaceFolder) -> None:
    verdict = VerdictRecord.read(round_.verdict)
    message = f"Round {round_.number}. {verdict.summary}"
    if verdict.promotes(round_.number):
        notices.post(workspace, "model_promoted", f"{message} {how_good(workspace)[0]}")
    if verdict.needs_approval:
        notices.post(workspace, "approval_needed", message)
    if verdict.regression:
        notices.post(workspace, "model_worse", verdict.regression)
    if said := on_labelers(round_):
        notices.post(workspace, "labeler_worse", " ".join(said))
