"""Where a workspace stands. It reads a few small files and the ledger, and loads no model."""

from dataclasses import dataclass
from typing import Any, Literal

from deepstate.labeling.channels import edited_files, handoff_path
from deepstate.workspace import history
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import pipeline
from deepstate.workspace.records import Strategy
from deepstate.workspace.sources import lack_of_files
from deepstate.workspace.traffic.drift import drift_of
from deepstate.workspace.traffic.figures import field_of

State = Literal["ready", "running", "waiting_for_labels", "done"]


@dataclass(frozen=True)
class Status:
    """`round` is 0 before the first. `labels` counts the rows resolved over all rounds.

    `field_error` is the current model's error on the pool: `model`, `estimate`, `low` and `high`
    at 95%, and the count of random `labels` behind it. It is None before any label.

    `serving` is None unless `serving.precision` is set. It has that `precision`, the
    `share_answered`, whether the promise is `shown` by the held-out `labels`, and `labels_needed`.

    `drift` has the `share` of the newest traffic that is unlike what came before, whether that is
    an `alarm`, and a `description` with examples. It is None until a run has had both to compare.
    """

    round: int
    state: State
    handoff: str | None
    labels: int
    batch: dict[str, int] | None
    model: int | None
    model_path: str | None
    message: str
    field_error: dict[str, Any] | None = None
    serving: dict[str, Any] | None = None
    drift: dict[str, Any] | None = None


def status_of(workspace: WorkspaceFolder) -> Status:
    rounds, resolution = workspace.rounds(), workspace.resolution()
    round_ = rounds[-1] if rounds else None
    name = current_batch(round_) if round_ and not round_.closed else None
    handoff = handoff_path(workspace.handoff, name) if name else None
    progress = resolution.progress(name) if name else None
    labels = resolution.labels

    def exhausted() -> str:
        last = next(iter(workspace.closed_rounds()[-1:]), None)
        return _LATE if history.is_news(resolution, last) else _EXHAUSTED

    state: State = "ready"
    message = "Ready. Run `deepstate run`."
    if workspace.busy():
        state, message = "running", "A run is at work."
    elif round_ and round_.closed:
        left = Strategy.read(round_.strategy).pool_rows - len(resolution.asked)
        state = "done"
        message = f"Round {round_.number} is done. {_decision(workspace)}\n" + (
            "`deepstate run` starts the next round." if left > 0 else exhausted()
        )
    elif round_ and name and handoff and progress and name in resolution.batches:
        if round_.cutoff.exists() or resolution.may_proceed(name, workspace.settings.labeling):
            message = f"Round {round_.number} has {progress.describe()}. Run `deepstate run`."
        else:
            state = "waiting_for_labels"
            begun = edited_files(name, workspace.handoff)
            take = "Import what is filled in so far" if begun else "Import it"
            message = (
                f"Round {round_.number} waits for labels: {progress.describe()}.\n"
                f"The file to fill in is {handoff}\n"
                f"{take} with `deepstate labels import FILE`, or label in the "
                "browser with `deepstate labels serve`."
            )
    elif round_ and round_.strategy.is_file() and not Strategy.read(round_.strategy).rows:
        state, message = "done", exhausted()
    elif not round_:
        message = lack_of_files(workspace) or message
    model = history.current_model(workspace) if workspace.base.training.is_file() else None
    field = None if model is None else field_of(workspace, resolution, model)
    drift = drift_of(workspace)
    return Status(
        round=len(rounds),
        state=state,
        handoff=str(handoff) if handoff else None,
        labels=len(labels),
        batch=progress._asdict() if progress else None,
        model=model,
        model_path=None if model is None else str(pipeline(workspace.root, model).model),
        message=message,
        field_error=field.to_json() if field else None,
        drift=drift.model_dump(include={"share", "alarm", "description"}) if drift else None,
    )


def _decision(workspace: WorkspaceFolder) -> str:
    if verdict := history.standing_verdict(workspace):
        return verdict.summary
    last = history.rollbacks(workspace)[-1]
    return f"Since then, {last.by} has put model {last.to} in the place of model {last.from_}."


_EXHAUSTED = "The rows taken in so far are exhausted. New pool rows start another round."
_LATE = "The labels have changed since the last training. `deepstate run` trains on them."
