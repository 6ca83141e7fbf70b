"""The HTML report: one file that needs nothing else."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import deepstate
from deepstate._files import read_json, write_text
from deepstate.errors import InputError
from deepstate.reports import charts
from deepstate.reports.confusion import confusion_of
from deepstate.reports.graph import graph_lines
from deepstate.reports.lineage import counted
from deepstate.reports.picks import class_colors, top_picks
from deepstate.reports.progress import Outcome, advise, points
from deepstate.reports.summary import percent
from deepstate.workspace import history
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round, pipeline

_MOST_DRIFT_CLASSES = 10


def write_report(workspace: WorkspaceFolder, path: Path | None = None) -> Path:
    """Write the report, by default to `report.html` in the workspace, and return its path."""
    path = (path or workspace.root / "report.html").absolute()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} exists and is not an HTML file. Name another file.")
    templates = Environment(
        loader=PackageLoader("deepstate.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=percent, points=points, counted=counted, number="{:,}".format)
    page = templates.get_template("report.html").render(_content(workspace))
    # A file's name need not be valid Unicode.
    write_text(path, page.encode(errors="replace").decode())
    return path


def _content(workspace: WorkspaceFolder) -> dict[str, Any]:
    content = {
        "name": workspace.root.name,
        "version": deepstate.__version__,
        "written": history.now(),
        "suites": _suites(workspace),
        "model": None,
    }
    if not workspace.base.metrics.is_file():
        return content
    resolution, model = workspace.resolution(), history.current_model(workspace)
    labels, rounds = resolution.labels, workspace.rounds()
    outcomes = [Outcome.of(round_) for round_ in rounds if round_.closed]
    first = read_json(workspace.base.metrics)["accuracy"]
    # A run may be remaking the files of an open round that has no batch out.
    handed_out = [round_ for round_ in rounds if current_batch(round_)]
    latest = handed_out[-1] if handed_out else None
    picks = top_picks(latest, labels) if latest else []
    waiting = current_batch(latest) if latest and not latest.closed else None
    return content | {
        "model": model,
        "kind": read_json(workspace.base.schema)["kind"],
        "classes": workspace.classes(),
        "first": first,
        "accuracy": read_json(pipeline(workspace.root, model).metrics)["accuracy"],
        "labels": len(labels),
        "waiting": resolution.progress(waiting).describe() if waiting else None,
        "outcomes": outcomes,
        "advice": advise(outcomes),
        "found": _errors_found(outcomes),
        "field": next((o for o in reversed(outcomes) if "field_error" in o.metrics), None),
        "accuracy_chart": charts.accuracy_chart(first, outcomes) if outcomes else None,
        "errors_chart": charts.errors_chart(outcomes) if outcomes else None,
        "rollbacks": history.rollbacks(workspace),
        "drift": _drift(handed_out),
        "confusion": confusion_of(workspace, model),
        "latest": latest,
        "strategy": read_json(latest.strategy) if latest else None,
        "picks": picks,
        "colors": class_colors(picks),
        "graph": graph_lines(workspace, resolution),
    }


def _errors_found(outcomes: list[Outcome]) -> dict[str, dict[str, int]]:
    """Rows and errors over all rounds, among the picks and in the random samples."""
    return {
        kind: {
            count: sum(o.metrics[kind][count] for o in outcomes if kind in o.metrics)
            for count in ("rows", "errors")
        }
        for kind in ("batch", "field_error")
    }


def _drift(rounds: list[Round]) -> dict[str, Any] | None:
    """The drift of the last rows that came in, with the classes whose share moved most."""
    for round_ in reversed(rounds):
        drift = read_json(round_.drift)
        if drift["new_rows"]:
            shares = sorted(drift["class_shares"].items(), key=lambda s: -abs(s[1][1] - s[1][0]))
            moved = shares[:_MOST_DRIFT_CLASSES]
            top = max(max(pair) for _, pair in moved) or 1
            return {**drift, "round": round_.number, "moved": moved, "top": top}
    return None


def _suites(workspace: WorkspaceFolder) -> list[dict[str, Any]]:
    """The validations of the labeled data and the last two rounds, and any other that objected."""
    rounds, suites = workspace.rounds(), []
    for where in (workspace.base, *rounds):
        recent = where.number == 0 or where.number >= len(rounds) - 1
        for boundary in ("input", "splits", "augmented", "selection", "labels", "training"):
            if where.validation(boundary).is_file():
                suite = read_json(where.validation(boundary))
                failed = [check for check in suite["checks"] if not check["success"]]
                if recent or failed:
                    suites.append({**suite, "where": where.number, "failed": failed})
    return suites
