"""The HTML report: one file that needs nothing else."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

import deepstate
from deepstate._files import read_json, write_text
from deepstate._text import percent
from deepstate.errors import InputError
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.reports import charts
from deepstate.reports.answers import ranged
from deepstate.reports.confusion import count_confusion, recent_answers
from deepstate.reports.findings import Findings
from deepstate.reports.graph import graph_lines
from deepstate.reports.lineage import counted
from deepstate.reports.overview import Overview, likely_wrong
from deepstate.reports.picks import class_colors, top_picks
from deepstate.reports.progress import Outcome, advice_of
from deepstate.workspace import history, stamps
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Cutoff, Opening, Strategy
from deepstate.workspace.traffic.drift import drift_of
from deepstate.workspace.traffic.figures import field_of

_SUSPECTS = 5


def report_path(workspace: WorkspaceFolder, path: Path | None) -> Path:
    """By default `report.html` in the workspace."""
    path = (path or workspace.root / "report.html").absolute()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} exists and is not an HTML file. Name another file.")
    return path


def write_report(
    workspace: WorkspaceFolder,
    path: Path,
    findings: Findings | str,
    suspects: pd.DataFrame,
    promise: str | None,
) -> None:
    """Args:
    findings: a sentence, where the rows could not be searched.
    suspects: the table of `labels audit`.
    promise: how much of traffic the model answers, if it abstains.
    """
    suites = _suites(workspace)
    content: dict[str, Any] = {
        "name": workspace.root.name,
        "version": deepstate.__version__,
        "written": stamps.now(),
        "suites": suites,
        "model": None,
    }
    if not workspace.base.metrics.is_file():
        _write(path, content)
        return
    known, model = workspace.resolution(), history.current_model(workspace)
    rounds, classes = workspace.rounds(), workspace.classes()
    outcomes = [Outcome(workspace, known, round_) for round_ in rounds if round_.closed]
    # A run may be remaking the files of an open round that has no batch out.
    shown = next((r for r in reversed(rounds) if current_batch(r) and _has_picks(r)), None)
    picks = top_picks(shown, known) if shown else []
    field, advice = field_of(workspace, known, model), advice_of(workspace)
    overview, answered = Overview(workspace, known, outcomes), recent_answers(workspace, known)
    confusion = None
    if not known.task.separator:
        confusion = count_confusion(answered["label"], answered["guess"], classes)
    failed = sum(not suite["success"] for suite in suites)
    content |= {
        "model": model,
        "kind": read_json(workspace.base.schema)["kind"],
        "classes": classes,
        "answers": [
            ("better", "Is the model better than the one we began with?", overview.better()),
            ("field-error", "How wrong is it now?", overview.how_wrong(promise)),
            ("matter", "Is anything the matter?", overview.matter(findings, suspects, failed)),
            ("advice", "What should I do next?", overview.next_step(advice)),
        ],
        "labels": len(known.labels),
        "asked": len(known.rows()),
        "changed": _changed_since_training(workspace, known),
        "outcomes": outcomes,
        "recalls": field.recalls() if field else {},
        "findings": findings,
        "suspects": likely_wrong(suspects).head(_SUSPECTS).to_dict("records"),
        "advice": advice,
        "traffic_chart": charts.traffic_chart(field_of(workspace, known, 0), outcomes, model),
        "errors_chart": charts.errors_chart(outcomes),
        "rollbacks": history.rollbacks(workspace),
        "drift": drift_of(workspace),
        "confusion": confusion,
        "shown": shown,
        "picker": Opening.read(shown.opening).model if shown else None,
        "strategy": Strategy.read(shown.strategy) if shown else None,
        "picks": picks,
        "colors": class_colors(picks),
        "graph": graph_lines(workspace, known),
    }
    _write(path, content)


def _write(path: Path, content: dict[str, Any]) -> None:
    templates = Environment(
        loader=PackageLoader("deepstate.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=percent, counted=counted, number="{:,}".format)
    templates.filters.update(ranged=ranged, with_code=_with_code)
    page = templates.get_template("report.html").render(content)
    # A file's name need not be valid Unicode.
    write_text(path, page.encode(errors="replace").decode())


def _has_picks(round_: RoundFolder) -> bool:
    about = Strategy.read(round_.strategy)
    return about.rows > about.sampled


def _changed_since_training(workspace: WorkspaceFolder, known: Resolution) -> int:
    """How many labels have been corrected or withdrawn since a round last trained."""
    for round_ in reversed(workspace.closed_rounds()):
        if not round_.measures:
            entries = Cutoff.read(round_.cutoff).entries
            then = resolve(workspace.ledger.entries(entries), workspace.settings.labeling)
            names, now = known.renames(entries), known.labels | known.corrections
            before = then.labels | then.corrections
            before = {
                row: label and known.task.renamed(label, names) for row, label in before.items()
            }
            return sum(now.get(row) != before.get(row, "") for row in {*before, *known.corrections})
    return 0


def _with_code(sentence: str) -> Markup:
    """Our own commands, which stand in backticks, as code."""
    return Markup(re.sub(r"`(deepstate [\w -]+)`", r"<code>\1</code>", str(escape(sentence))))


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
