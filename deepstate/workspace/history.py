"""Closing a round, and which model is current.

The gate's promotion is the writing of a round's record. A rollback, or a promotion against the
gate, is one more event in the list of rollbacks. Each is one rename, so none is ever half made.
"""

from pathlib import Path
from typing import Any, Literal

from deepstate._files import file_hash
from deepstate.errors import InputError, some
from deepstate.labeling.entries import user_name
from deepstate.labeling.resolve import Resolution
from deepstate.workspace import layout, notices
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Cutoff, RoundRecord, Switch, Training, VerdictRecord
from deepstate.workspace.stamps import json_hash, now
from deepstate.workspace.versioning import pipelines

_PROMOTIONS = ("promote", "approve")


def rollbacks(workspace: WorkspaceFolder) -> list[Switch]:
    return Switch.read_all(workspace.root / layout.ROLLBACKS)


def current_model(workspace: WorkspaceFolder) -> int:
    closed = workspace.closed_rounds()
    for event in rollbacks(workspace)[-1:]:
        if event.after_round == len(closed):
            return event.to
    return RoundRecord.read(closed[-1].record).current_model if closed else 0


def trained_models(workspace: WorkspaceFolder) -> list[int]:
    """The number of every model that exists, promoted or not."""
    closed = workspace.closed_rounds()
    return [0] + [r.number for r in closed if not Training.read(r.training).failure]


def check_model(workspace: WorkspaceFolder, number: int) -> int:
    if not workspace.base.training.is_file():
        raise InputError("There is no model yet. Run `deepstate run` first.")
    if number not in (models := trained_models(workspace)):
        raise InputError(f"There is no model {number}. The models are {some(models, 30)}.")
    return number


def promotions(workspace: WorkspaceFolder, model: int) -> list[Switch]:
    """Each time that someone put this model in service against the gate's verdict."""
    return [e for e in rollbacks(workspace) if e.kind == "promote" and e.to == model]


def replaced_model(workspace: WorkspaceFolder) -> int | None:
    """The model whose place the current one took when it was promoted."""
    if not (current := current_model(workspace)):
        return None
    if by_hand := [e for e in rollbacks(workspace) if e.kind in _PROMOTIONS and e.to == current]:
        return by_hand[-1].from_
    return Cutoff.read(RoundFolder(workspace.root, current).cutoff).model


def standing_verdict(workspace: WorkspaceFolder) -> VerdictRecord | None:
    """The last round's verdict, unless a person has changed the model in service since."""
    closed, switches = workspace.closed_rounds(), rollbacks(workspace)
    if not closed or (switches and switches[-1].after_round == len(closed)):
        return None
    return VerdictRecord.read(closed[-1].verdict)


def _awaits_approval(workspace: WorkspaceFolder, model: int) -> bool:
    """Whether the gate found it better than the model that is in service now."""
    current = current_model(workspace)
    for round_ in workspace.closed_rounds()[max(model - 1, 0) :]:
        verdict = VerdictRecord.read(round_.verdict)
        if verdict.needs_approval and verdict.better == model:
            return Cutoff.read(round_.cutoff).model == current
    return False


def roll_back(workspace: WorkspaceFolder, to: int | None, reason: str) -> dict[str, Any]:
    """Make `to` current; by default the model that the current one replaced."""
    if to is None and (to := replaced_model(workspace)) is None:
        raise InputError("The first model is current, so there is no promotion to undo.")
    return _switch(workspace, "rollback", to, reason)


def promote(workspace: WorkspaceFolder, model: int, reason: str) -> dict[str, Any]:
    """Make a candidate current that waits for approval, or that the gate did not promote."""
    round_ = RoundFolder(workspace.root, model)
    if _awaits_approval(workspace, model):
        return _switch(workspace, "approve", model, reason)
    if not reason.strip():
        raise InputError("Say why the gate is overruled, with --reason. It goes on the record.")
    if round_.closed and (failure := Training.read(round_.training).failure):
        raise InputError(f"Round {model} has no model to promote. {failure}")
    is_other = check_model(workspace, model) != current_model(workspace)
    if is_other and (not model or _was_passed(workspace, model)):
        raise InputError(
            f"The gate did not reject model {model}. `deepstate rollback {model}` goes back to it."
        )
    return _switch(workspace, "promote", model, reason)


def _was_passed(workspace: WorkspaceFolder, model: int) -> bool:
    """Whether the gate put the model in service, in its own round or a later one."""
    return any(
        RoundRecord.read(round_.record).current_model == model != Cutoff.read(round_.cutoff).model
        for round_ in workspace.closed_rounds()
    )


def _switch(
    workspace: WorkspaceFolder,
    kind: Literal["rollback", "promote", "approve"],
    to: int,
    reason: str,
) -> dict[str, Any]:
    if check_model(workspace, to) == (current := current_model(workspace)):
        raise InputError(f"Model {to} is already current.")
    event = Switch(
        kind=kind,
        from_=current,
        to=to,
        after_round=len(workspace.closed_rounds()),
        time=now(),
        by=user_name(),
        # An argument that is not UTF-8 would make the whole list unreadable.
        reason=reason.encode(errors="replace").decode(),
    )
    earlier = rollbacks(workspace)
    event = event.model_copy(update={"hash": event.hash_after(earlier[-1] if earlier else None)})
    Switch.write_all(workspace.root / layout.ROLLBACKS, [*earlier, event])
    for advice in ("approval_needed", "model_worse"):
        notices.withdraw(workspace, advice)
    message = f"{event.by} put model {to} in the place of model {current} at {event.time}."
    happened = "model_promoted" if kind in _PROMOTIONS else "model_rolled_back"
    notices.post(workspace, happened, f"{message} {event.reason}".strip())
    return event.to_json()


def is_news(known: Resolution, last: RoundFolder | None) -> bool:
    """Whether there is anything to train on that the last closed round did not have."""
    return labels_hash(known) != (RoundRecord.read(last.record).labels if last else json_hash({}))


def labels_hash(known: Resolution) -> str:
    """A second opinion or a distrust may leave a label as it was, and still change its weight."""
    doubted = {*known.asked_again}.union(*map(known.answered_by, known.distrusted))
    votes = sorted(vote for vote in known.votes if vote.row in doubted)
    return json_hash([known.taught, votes] if votes else known.taught)


def recorded_files(round_: RoundFolder) -> list[Path]:
    """The files in git whose hashes a record has. Each `dvc.lock` has those of the data."""
    files = [round_.sources, round_.opening, round_.handoff, round_.cutoff]
    base = layout.Base(round_.root)
    for where in (round_,) if round_.previous else (base, round_):
        files += [where.dvc_file, where.dvc_lock, where.params, where.provenance]
    if round_.previous:
        files.append(round_.previous.record)
    return [path for path in files if path.is_file()]


def close(workspace: WorkspaceFolder, round_: RoundFolder, known: Resolution) -> None:
    """Freeze the round and, if its verdict says so, promote its model."""
    pipelines.freeze(round_)
    promoted = VerdictRecord.read(round_.verdict).promotes(round_.number)
    record = RoundRecord(
        format=layout.FORMAT,
        round=round_.number,
        closed=now(),
        promoted=promoted == round_.number,
        current_model=promoted or Cutoff.read(round_.cutoff).model,
        labels=labels_hash(known),
        rollbacks=[event.hash for event in rollbacks(workspace)[-1:]],
        files={workspace.relative(path): file_hash(path) for path in recorded_files(round_)},
    )
    record.hashed().write(round_.record)
