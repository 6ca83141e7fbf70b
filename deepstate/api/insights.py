"""What a workspace can tell of its model and its labels."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepstate._progress import progress_unless_logged
from deepstate.api.base import WorkspaceBase
from deepstate.errors import DeepStateError, InputError, some
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder

if TYPE_CHECKING:
    import pandas as pd

    from deepstate.curation.insights.by_class import Score
    from deepstate.reports.findings import Findings
    from deepstate.workspace.status import Status


class InsightMethods(WorkspaceBase):
    def insights(self, *, width: float = 0.05) -> dict[str, Any]:
        """How good the current model is on the pool, where it fails, and what more labels may add.

        The result is that of `deepstate insights --json`. Each `labels_needed` in it is for an
        interval as wide as `width`, a share: 0.05 is five points.
        """
        from deepstate.reports.answers import how_good
        from deepstate.reports.progress import advice_of
        from deepstate.workspace.traffic.figures import field_of

        if not 0 < width < 1:
            raise InputError(f"The width is {width!r}. Give a share: 0.05 is five points.")
        workspace = self._folder()
        findings, metric = _findings(workspace), workspace.settings.metric
        field, advice = (
            field_of(workspace, workspace.resolution(), findings.model),
            advice_of(workspace),
        )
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
            "slices": [group.to_json() for group in findings.slices],
            "new_classes": [group.to_json() for group in findings.new_classes],
        }

    def send(self, name: str) -> "Status":
        """Open a round whose batch is a slice or a cluster of `insights`, such as "slice-1".

        The batch has at most `select.budget` of its rows, evenly spread over those not yet asked.
        """
        from deepstate.flows.advance import advance
        from deepstate.selection.options import budget_count
        from deepstate.workspace.requests import requesting
        from deepstate.workspace.status import status_of

        workspace = self._folder()
        findings, asked = _findings(workspace), workspace.resolution().asked
        groups = {group.name: group for group in (*findings.slices, *findings.new_classes)}
        if name not in groups:
            choice = f"Choose from {some(list(groups), 15)}." if groups else "None was found."
            raise InputError(f'"{name}" is no slice or cluster of `deepstate insights`. {choice}')
        if not (free := [row for row in groups[name].ids if row not in asked]):
            raise InputError(f"Every row of {name} has been handed out already.")
        count = min(budget_count(workspace.settings.select.budget, findings.rows), len(free))
        ids = [free[n * len(free) // count] for n in range(count)]
        with progress_unless_logged(), requesting(workspace, {"ids": ids}):
            advance(workspace)
        return status_of(self._folder())

    def audit_labels(self, *, top: int | None = None, review: bool = False) -> "pd.DataFrame":
        """The labels that are likely wrong, likeliest first; with `top`, only so many.

        The columns are `id`, `label`, `suggested`, `score` (from 0 to 1), `reason`, `conflict`
        (the id of a nearly equal row with another label), `split`, `origin` and, for text, `text`.
        A label that a review has decided is left out. `review` puts the rows up for review on
        the labeling page, which counts against no budget.
        """
        from deepstate.labeling.amending import put_up_for_review
        from deepstate.labeling.resolve import deciding_review
        from deepstate.stages.insights import audit_labeled
        from deepstate.workspace.labeled.recovery import version_labels

        if top is not None and top < 1:
            raise InputError(f"`top` is {top}. Give a count of 1 or more.")
        workspace = self._folder()
        with workspace.entered():
            table, known = audit_labeled(workspace), workspace.resolution()
        undecided = [deciding_review(known.standing(key)) is None for key in table["key"]]
        table = table.loc[undecided].iloc[:top].reset_index(drop=True)
        if review:
            lines = table[["key", "suggested", "reason"]].itertuples(index=False)
            notes = {key: f"suggested {suggested}: {reason}" for key, suggested, reason in lines}
            put_up_for_review(workspace.ledger, notes, reason="labels audit")
            version_labels(workspace)
        return table.drop(columns="key")

    def report(self, out: str | Path | None = None) -> Path:
        """Write the HTML report, by default as report.html in the workspace."""
        from deepstate.reports.report import report_path, write_report

        workspace = self._folder()
        path = report_path(workspace, Path(out).expanduser() if out else None)
        write_report(workspace, path, _at_hand(workspace, history.current_model(workspace)))
        return path


def write_model_card(workspace: WorkspaceFolder, model: int, folder: Path) -> None:
    from deepstate.reports.card import write_card

    write_card(workspace, model, folder, _at_hand(workspace, model))


def _findings(workspace: WorkspaceFolder) -> "Findings":
    from deepstate.stages.insights import find_insights, measured_now
    from deepstate.workspace.traffic.measurement import readings

    model = history.check_model(workspace, history.current_model(workspace))
    with workspace.entered(), progress_unless_logged():
        reading = next(readings(workspace, workspace.resolution(), model), None)
        return find_insights(workspace, reading or measured_now(workspace, model))


def _at_hand(workspace: WorkspaceFolder, model: int) -> "Findings | str":
    """What can be found with no model loaded, or a sentence that says why nothing can."""
    from deepstate.workspace.traffic.measurement import readings

    try:
        for reading in readings(workspace, workspace.resolution(), model):
            from deepstate.stages.insights import find_insights

            with workspace.entered():
                return find_insights(workspace, reading)
    except DeepStateError as error:
        return f"The pool could not be searched for weak slices. {error}"
    return f"No round has measured model {model}. `deepstate insights` searches for weak slices."


def _json(score: "Score") -> dict[str, Any]:
    from deepstate.workspace.traffic.figures import interval_json

    shares = interval_json(score.interval) if score.interval else {}
    counts = {"labels": score.labels, "labels_needed": score.needed}
    return dict.fromkeys(("estimate", "low", "high")) | shares | counts
