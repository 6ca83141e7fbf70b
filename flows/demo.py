"""The demo: rounds on public data, labeled from answers that were withheld."""

import logging
from pathlib import Path

import pandas as pd

from deepstate._text import columns, percent
from deepstate.errors import InputError
from deepstate.flows.advance import advance, session_of
from deepstate.labeling.importing import import_file
from deepstate.stages.job import Job, settings_for
from deepstate.stages.loading import load_round, stored_traces
from deepstate.workspace import creation, layout
from deepstate.workspace.catalog import Catalog
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import SAMPLE, TRUTH, RoundFolder
from deepstate.workspace.params import parse_settings
from deepstate.workspace.records import Metrics, RoundRecord
from deepstate.workspace.settings import DemoData, Settings
from deepstate.workspace.status import status_of
from deepstate.workspace.tracefiles import StoredTraces

log = logging.getLogger(__name__)

_BUDGETS = {"digits": 100, "mnist": 1000, "fashion": 1000, "snips": 300}


def demo_settings(dataset: DemoData = "digits", data_dir: Path | None = None) -> Settings:
    suffix = "csv" if dataset == "snips" else "npz"
    values = {
        "labeled": {"path": f"{SAMPLE}/labeled.{suffix}"},
        "pool": {"path": f"{SAMPLE}/pool.{suffix}", "keep_traces": True},
        "split": {"test_path": f"{SAMPLE}/test.{suffix}"},
        "select": {"budget": _BUDGETS.get(dataset, 1)},
        "model": {"units": 64} if dataset == "digits" else {},
        "teacher": {"encoder": None},
        "demo": {"dataset": dataset, "data_dir": data_dir and str(data_dir.resolve())},
    }
    return parse_settings(values, "the demo")


def run_demo(root: Path, settings: Settings, rounds: int) -> WorkspaceFolder:
    """Make the workspace, or go on with the one that an earlier demo left, until `rounds` close."""
    if not (root / layout.MARKER).is_file():
        creation.create(root, settings)
    workspace = WorkspaceFolder.find(root)
    found, wanted = workspace.settings.demo, settings.demo
    if not (found and wanted and found.dataset == wanted.dataset):
        raise InputError(f"{root} is a workspace on other data. Name another folder for the demo.")
    if found != wanted and not workspace.rounds():
        creation.write_settings(root, workspace.settings.taking(settings, "demo"))
        workspace = WorkspaceFolder(root)
    if len(workspace.closed_rounds()) < rounds:
        with session_of(workspace):
            while len(workspace.closed_rounds()) < rounds:
                worked = advance(workspace)
                if handoff := status_of(workspace).handoff:
                    _label(workspace, Path(handoff))
                    advance(workspace, proceed=True)
                elif not worked:
                    break
    return workspace


def _truth(workspace: WorkspaceFolder) -> "pd.Series[str]":
    return pd.read_csv(workspace.root / TRUTH, dtype=str, keep_default_na=False, index_col="id")[
        "label"
    ]


def _label(workspace: WorkspaceFolder, handoff: Path) -> None:
    """Fill in a copy of the handoff file and import it, as a labeler would."""
    log.info("round %d: labeling the batch from the withheld labels", len(workspace.rounds()))
    sheet = pd.read_csv(handoff, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    filled = handoff.with_stem(f"{handoff.stem}-filled")
    sheet.assign(label=sheet["id"].map(_truth(workspace))).to_csv(filled, index=False)
    import_file(filled, workspace.ledger, workspace.classes(), labeler="simulated")


def demo_table(workspace: WorkspaceFolder) -> str:
    rounds = workspace.closed_rounds()
    found = [_errors_found(workspace, round_) for round_ in rounds]
    metrics = [Metrics.read(round_.metrics).to_json() for round_ in rounds]
    lines = [
        ["", *(f"Round {round_.number}" for round_ in rounds)],
        ["Rows picked", *(f"{own['batch']['rows']:,}" for own in metrics)],
        *([f"Errors found by {way}", *(f"{own[way]:,.0f}" for own in found)] for way in found[0]),
    ]
    for name in ("clean", "augmented"):
        pairs = ((own["accuracy_before"], own.get("accuracy", {})) for own in metrics)
        changes = (f"{percent(old.get(name))} > {percent(new.get(name))}" for old, new in pairs)
        lines.append([f"{name.capitalize()} accuracy, before > after", *changes])
    promoted = (RoundRecord.read(round_.record).promoted for round_ in rounds)
    return columns([*lines, ["Promoted", *("yes" if own else "no" for own in promoted)]])


def _errors_found(workspace: WorkspaceFolder, round_: RoundFolder) -> dict[str, float]:
    """The withheld labels also tell what other picks from the same candidates would have found."""
    job = Job(workspace, round_, settings_for(round_), position=round_.opening)
    catalog, traces = Catalog(round_), StoredTraces(round_)
    guesses = traces.outputs().labels
    wrong = guesses != catalog.ids.map(_truth(workspace)).to_numpy()[catalog.parents]
    picks = pd.read_parquet(round_.picks)
    asked = job.curated.known.asked
    free = ~catalog.ids.isin([*asked, *picks["id"][picks["sampled"]]]).to_numpy()
    own = picks["candidate"][~picks["sampled"]].to_numpy()
    published = load_round(job).rank(stored_traces(round_), free, len(own), "deepstate")
    return {
        "this pick": wrong[own].sum(),
        "the paper's DeepState": wrong[published.indices].sum(),
        "a random pick, on average": wrong[free[catalog.parents]].mean() * len(own),
    }
