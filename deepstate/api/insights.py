"""What a workspace can tell of its model and its labels."""

import logging
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from deepstate._progress import progress_unless_logged
from deepstate.curation.insights.by_class import Score
from deepstate.errors import DeepStateError, InputError, some
from deepstate.labeling.amending import put_up_for_review
from deepstate.reports.answers import how_good
from deepstate.reports.card import write_card
from deepstate.reports.findings import Findings
from deepstate.reports.progress import advice_of
from deepstate.reports.report import report_path, write_report
from deepstate.selection.options import budget_count
from deepstate.serving.copies import promise_of
from deepstate.stages.insights import audit_labeled, find_insights, measured_now
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.labeled.recovery import version_labels
from deepstate.workspace.traffic.figures import field_of, interval_json
from deepstate.workspace.traffic.measurement import readings

log = logging.getLogger(__name__)


def insights(workspace: WorkspaceFolder, width: float) -> dict[str, Any]:
    if not 0 < width < 1:
        raise InputError(f"The width is {width!r}. Give a share: 0.05 is five points.")
    findings, metric = _findings(workspace), workspace.settings.metric
    field = field_of(workspace, workspace.resolution(), findings.model)
    advice = advice_of(workspace)
    recalls = field.recalls(width) if field else {}
    return {
        "model": findings.model,
        "answers": {
            "how_good": " ".join(how_good(workspace, findings.model, width)),
            "where_it_fails": " ".join(findings.sentences()),
            "worth_buying": " ".join(advice.sentences),
        },
        "field_error": field and field.to_json(),
        "metric": field and {"name": str(metric), **_json(field.score(metric, width))},
        "recall": {name: _json(score) for name, score in recalls.items()},
        "forecast": advice.forecast and asdict(advice.forecast),
        "labels_saved": advice.saving and asdict(advice.saving),
        "weak_classes": [asdict(one) for one in findings.classes],
        "slices": [group.to_json() for group in findings.slices],
        "new_classes": [group.to_json() for group in findings.new_classes],
    }


def batch_from(workspace: WorkspaceFolder, name: str) -> list[str]:
    """A budget's worth of ids from a slice or cluster, evenly spread over those not yet asked."""
    findings, asked = _findings(workspace), workspace.resolution().asked
    groups = {group.name: group for group in (*findings.slices, *findings.new_classes)}
    if name not in groups:
        choice = f"Choose from {some(list(groups), 15)}." if groups else "None was found."
        raise InputError(f'"{name}" is no slice or cluster of `deepstate insights`. {choice}')
    if not (free := [row for row in groups[name].ids if row not in asked]):
        raise InputError(f"Every row of {name} has been handed out already.")
    count = min(budget_count(workspace.settings.select.budget, findings.rows), len(free))
    return [free[n * len(free) // count] for n in range(count)]


def audit_labels(workspace: WorkspaceFolder, top: int | None, review: bool) -> pd.DataFrame:
    if top is not None and top < 1:
        raise InputError(f"`top` is {top}. Give a count of 1 or more.")
    table, kept = _suspects(workspace)
    if kept:
        log.warning("Left off the list, since a review kept their label: %s", some(kept))
    table = table.iloc[:top].reset_index(drop=True)
    if review:
        lines = table[["key", "suggested", "reason"]].itertuples(index=False)
        notes = {key: f"suggested {suggested}: {reason}" for key, suggested, reason in lines}
        put_up_for_review(workspace.ledger, notes, reason="labels audit")
        version_labels(workspace)
    return table.drop(columns="key")


def report(workspace: WorkspaceFolder, out: str | Path | None) -> Path:
    path = report_path(workspace, Path(out).expanduser() if out else None)
    findings, promise = _at_hand(workspace, history.current_model(workspace)), promise_of(workspace)
    suspects = pd.DataFrame()
    # Where there is no label, or the features cannot be had, the report does without.
    with suppress(DeepStateError):
        suspects = _suspects(workspace)[0]
    write_report(workspace, path, findings, suspects, promise.describe() if promise else None)
    return path


def write_model_card(workspace: WorkspaceFolder, model: int, folder: Path) -> None:
    write_card(workspace, model, folder, _at_hand(workspace, model))


def _suspects(workspace: WorkspaceFolder) -> tuple[pd.DataFrame, list[str]]:
    """The labels in doubt, and the ids of those left out since a review kept them."""
    with workspace.entered():
        table = audit_labeled(workspace)
    kept = table["key"].isin(Curated(workspace).kept_in_review())
    return table[~kept], table["id"][kept].tolist()


def _findings(workspace: WorkspaceFolder) -> Findings:
    model = history.check_model(workspace, history.current_model(workspace))
    with workspace.entered(), progress_unless_logged():
        reading = next(readings(workspace, workspace.resolution(), model), None)
        return find_insights(workspace, reading or measured_now(workspace, model))


def _at_hand(workspace: WorkspaceFolder, model: int) -> Findings | str:
    """What can be found with no model loaded, or a sentence that says why nothing can."""
    try:
        for reading in readings(workspace, workspace.resolution(), model):
            with workspace.entered():
                return find_insights(workspace, reading)
    except DeepStateError as error:
        return f"The pool could not be searched for weak slices. {error}"
    return f"No round has measured model {model}. `deepstate insights` searches for weak slices."


def _json(score: Score) -> dict[str, Any]:
    shares = interval_json(score.interval) if score.interval else {}
    counts = {"labels": score.labels, "labels_needed": score.needed}
    return dict.fromkeys(("estimate", "low", "high")) | shares | counts
