"""The course of a round: what is to be done next, judged from what is on disk.

`steps` does the bookkeeping and yields the real work, so a caller can learn that there is none
without starting Prefect or loading TensorFlow. Every write here can be repeated after a crash.
"""

import logging
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from deepstate._files import write_text
from deepstate.errors import DeepStateError, InputError, some
from deepstate.labeling.channels import edited_files, hand_off, unimported_files
from deepstate.labeling.entries import BOOKKEEPING
from deepstate.workspace import batches, history, params, requests, sources
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import SAMPLE, Base, RoundFolder
from deepstate.workspace.records import Cutoff, Opening, RoundRecord, Sources, Strategy
from deepstate.workspace.stage_table import Stage, base_stages, learning_stages, picking_stages
from deepstate.workspace.versioning import pipelines
from deepstate.workspace.versioning.dvc import Versions

log = logging.getLogger(__name__)

# Rounds are comparable, and test rows stay out of training, only while these stay as they were.
_BASE_SECTIONS = ("labeled", "split", "model", "demo")
_READING_SECTIONS = ("pool", "data")
_PICKING_SECTIONS = (*_READING_SECTIONS, "augment", "select", "teacher", "seed")


@dataclass(frozen=True)
class RunStage:
    where: Base | RoundFolder
    stage: Stage


@dataclass(frozen=True)
class HandOff:
    round: RoundFolder


@dataclass(frozen=True)
class Close:
    round: RoundFolder


Step = RunStage | HandOff | Close


def steps(
    workspace: WorkspaceFolder, dvc: Versions, *, proceed: bool, unattended: bool = False
) -> Iterator[Step]:
    """The work that takes the workspace to the next handoff, or to the end of the round.

    The caller does each step before it asks for the next. `proceed` stops the wait for labels.
    A run that is `unattended` sets bad pool rows aside.
    """
    rounds = workspace.rounds()
    is_open = bool(rounds) and not rounds[-1].closed
    round_ = rounds[-1] if is_open else RoundFolder(workspace.root, len(rounds) + 1)
    fixed = is_open and batches.batch_is_fixed(workspace, round_)
    base_fixed = fixed or bool(round_.previous or workspace.resolution().additions)
    base_fixed = base_fixed or _has_lost_inputs(workspace, round_)
    if is_open and not round_.cutoff.exists() and batches.current_batch(round_):
        if fixed and not round_.batch.is_dir():
            raise DeepStateError(
                f"{round_.batch} is missing. Restore it with `dvc checkout` or `dvc pull`."
            )
        if not round_.batch.is_dir() or not batches.matches_selection(workspace, round_):
            _withdraw(workspace, round_)
            fixed = False
        elif not fixed and (
            requests.pending(workspace)
            or _is_outdated(workspace, dvc, round_, base_fixed=base_fixed)
        ):
            _withdraw(workspace, round_)

    if base_fixed:
        pipelines.freeze(workspace.base)
    else:
        yield from _stale(dvc, workspace.base, _prepare_base(workspace))

    if not fixed and not batches.current_batch(round_):
        went_out = yield from _pick(workspace, dvc, round_, unattended)
        if went_out or not round_.opening.exists() or not _worth_training(workspace, round_):
            return
    elif not round_.cutoff.exists():
        _prepare_round(workspace, round_, fixed=fixed)
        if not _may_go_on(workspace, round_, proceed=proceed):
            return
    yield from _learn(workspace, dvc, round_)


def offer(workspace: WorkspaceFolder, round_: RoundFolder) -> None:
    """Hand out the round's batch, or restore whatever of it is missing."""
    if name := batches.current_batch(round_):
        batch = batches.load_batch(round_, name, workspace.classes())
        hand_off(batch, workspace.handoff, workspace.ledger, workspace.settings.labeling)


def _pick(
    workspace: WorkspaceFolder, dvc: Versions, round_: RoundFolder, unattended: bool
) -> Generator[Step, None, bool]:
    """Open the round and pick its batch. False when the pool has no row left to ask for."""
    # Once a batch has been out, the round keeps to its files unless it has to read them again.
    if not round_.handoff.exists() or any(
        _stale(dvc, round_, _prepare_round(workspace, round_, fixed=False)[:2])
    ):
        files = sources.new_files(workspace)
        if not (files or round_.opening.exists() or _worth_opening(workspace, round_)):
            return False
        files = sources.uncounted_files(workspace) | files
        sources.listed(workspace, files, unattended=unattended).write(round_.sources)
    request = requests.pending(workspace) or round_.request
    Opening(**_picking_position(workspace, round_), **request.to_json()).write(round_.opening)
    requests.clear(workspace)
    yield from _stale(dvc, round_, _prepare_round(workspace, round_, fixed=False))
    if not Strategy.read(round_.strategy).rows:
        if round_.request:
            Opening(**_position(workspace)).write(round_.opening)
            raise InputError(
                "No row is left to ask for: each was asked for before, or has a label."
            )
        return False
    yield HandOff(round_)
    return True


def _learn(workspace: WorkspaceFolder, dvc: Versions, round_: RoundFolder) -> Iterator[Step]:
    Cutoff(**_position(workspace)).write(round_.cutoff)
    pipelines.freeze(workspace.base)
    yield from _stale(dvc, round_, _prepare_round(workspace, round_, fixed=True))
    yield Close(round_)


def _stale(dvc: Versions, where: Base | RoundFolder, stages: list[Stage]) -> Iterator[Step]:
    return (RunStage(where, stage) for stage in stages if dvc.is_stale(where, stage.name))


def _position(workspace: WorkspaceFolder) -> dict[str, Any]:
    """The current model and the ledger's end. Stages read the ledger only up to here."""
    count, digest = workspace.ledger.head()
    verdict = history.standing_verdict(workspace)
    return {
        "model": history.current_model(workspace),
        "waiting": verdict and verdict.undecided,
        "replaced": history.replaced_model(workspace),
        "entries": count,
        "hash": digest,
    }


def _picking_position(workspace: WorkspaceFolder, round_: RoundFolder) -> dict[str, Any]:
    """Handing a batch out and taking it back do not move it, or the pool would be traced again."""
    position, ledger = _position(workspace), workspace.ledger
    if (before := Opening.find(round_.opening)) and ledger.head(before.entries)[1] == before.hash:
        since = ledger.entries()[before.entries :]
        if all(entry.kind in BOOKKEEPING for entry in since):
            position |= {"entries": before.entries, "hash": before.hash}
    return position


def _prepare_base(workspace: WorkspaceFolder) -> list[Stage]:
    base, settings = workspace.base, workspace.settings
    stages = base_stages(base, settings)
    write_text(base.params, params.render(settings))
    pipelines.write_pipeline(base, stages)
    return stages


def _prepare_round(workspace: WorkspaceFolder, round_: RoundFolder, *, fixed: bool) -> list[Stage]:
    """Write the round's settings and `dvc.yaml`. Returns the stages that may run."""
    settings = workspace.settings.taking(
        params.read_settings(workspace.base.params), *_BASE_SECTIONS
    )
    if fixed:
        settings = settings.taking(params.read_settings(round_.params), *_PICKING_SECTIONS)
    elif _cannot_read_again(workspace, round_):
        settings = settings.taking(params.read_settings(round_.params), *_READING_SECTIONS)
    write_text(round_.params, params.render(settings))
    picking, learning = picking_stages(round_, settings), learning_stages(round_, settings)
    frozen = [stage.name for stage in picking] if fixed else []
    pipelines.write_pipeline(round_, picking + learning, frozen)
    return learning if fixed else picking


def _has_lost_inputs(workspace: WorkspaceFolder, round_: RoundFolder) -> bool:
    """Whether files that the base was built from are gone, as they are in a fresh clone."""
    if not round_.handoff.exists():
        return False
    built = pipelines.stored_stages(workspace.base).values()
    used = {workspace.root / name for stage in built for name in stage.get("deps", ())}
    wanted = {
        dep for stage in base_stages(workspace.base, workspace.settings) for dep in stage.deps
    }
    made = (workspace.base.folder, workspace.root / SAMPLE)
    return any(not (path.exists() or any(map(path.is_relative_to, made))) for path in used & wanted)


def _cannot_read_again(workspace: WorkspaceFolder, round_: RoundFolder) -> bool:
    """Whether the round holds rows from a pool that is not there, as in a fresh clone."""
    if not round_.handoff.exists() or sources.pool_is_there(workspace):
        return False
    return bool(Sources.read(round_.sources).files)


def _is_outdated(
    workspace: WorkspaceFolder, dvc: Versions, round_: RoundFolder, *, base_fixed: bool
) -> bool:
    """Whether settings, code or labeled data have changed under a batch that nobody has begun."""
    if not base_fixed and any(_stale(dvc, workspace.base, _prepare_base(workspace))):
        return True
    return any(_stale(dvc, round_, _prepare_round(workspace, round_, fixed=False)))


def _withdraw(workspace: WorkspaceFolder, round_: RoundFolder) -> None:
    log.warning(
        "Batch %s is picked again, since what it was picked from has changed. If other rows come "
        "out, they go in a new file: tell anyone who has the old one. Its answers are still taken.",
        batches.current_batch(round_),
    )
    batches.withdraw(workspace, round_)


def _may_go_on(workspace: WorkspaceFolder, round_: RoundFolder, *, proceed: bool) -> bool:
    name = batches.current_batch(round_) or ""
    resolution = workspace.resolution()
    unanswered = not resolution.has_answers(name)
    if proceed and unanswered and (edited := edited_files(name, workspace.handoff)):
        raise InputError(
            f"The batch has no answers yet, but someone has worked on {some(edited)}. "
            "Take them in first with `deepstate labels import`."
        )
    if proceed or resolution.may_proceed(name, workspace.settings.labeling):
        if resolution.pending(name) and (
            left := unimported_files(name, workspace.handoff, workspace.ledger)
        ):
            log.warning(
                "%s has changes that were not imported. Import them, and they join the next round.",
                some(left),
            )
        return True
    offer(workspace, round_)
    return False


def _worth_training(workspace: WorkspaceFolder, round_: RoundFolder) -> bool:
    """Whether the labels have changed since the last training, or the settings it failed by."""
    if (last := round_.previous) and not (RoundRecord.read(last.record).promoted or last.measures):
        tried = params.read_settings(last.params)
        if tried.taking(workspace.settings, "train", "gate", "teacher", "metric") != tried:
            return True
    return history.is_news(workspace.resolution(), round_.previous)


def _worth_opening(workspace: WorkspaceFolder, round_: RoundFolder) -> bool:
    if round_.previous is None:
        return False
    pool_rows = Strategy.read(round_.previous.strategy).pool_rows
    return pool_rows > len(workspace.resolution().asked) or _worth_training(workspace, round_)


def warn_of_idle_settings(workspace: WorkspaceFolder) -> None:
    """Say which edited settings come too late to have an effect now."""
    rounds = workspace.rounds()
    if not rounds:
        return
    waiting = not rounds[-1].closed and batches.batch_is_fixed(workspace, rounds[-1])
    late: list[tuple[Base | RoundFolder, tuple[str, ...], str]] = []
    if waiting or rounds[0].closed:
        mend = "it was fixed when labeling began. Start a new workspace to change it"
        late.append((workspace.base, _BASE_SECTIONS, mend))
    if waiting:
        late.append((rounds[-1], _PICKING_SECTIONS, "it applies from the next round"))
    elif not rounds[-1].closed and _cannot_read_again(workspace, rounds[-1]):
        why = f"{sources.pool_path(workspace)} is not there, so this round keeps its rows"
        late.append((rounds[-1], _READING_SECTIONS, why))
    for where, sections, consequence in late:
        used = params.read_settings(where.params)
        for name in sections:
            if getattr(used, name) != getattr(workspace.settings, name):
                log.warning("`%s` in params.yaml has changed, but %s.", name, consequence)
