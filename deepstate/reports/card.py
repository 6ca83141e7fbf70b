"""The model card that goes with an exported model. It quotes no row and lists no labeler."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from deepstate._files import read_json, write_text
from deepstate._text import percent
from deepstate.curation.measure import Interval, wilson
from deepstate.datasets.store import StoredRows
from deepstate.errors import some
from deepstate.reports.answers import how_good, ranged
from deepstate.reports.findings import Findings
from deepstate.reports.lineage import counted
from deepstate.reports.summary import escape, markdown_table
from deepstate.workspace.audit.lineage import model_lineage
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import RoundFolder, pipeline
from deepstate.workspace.records import Metrics
from deepstate.workspace.traffic.figures import field_of

FILE = "MODEL_CARD.md"


def write_card(
    workspace: WorkspaceFolder, model: int, folder: Path, findings: Findings | str
) -> None:
    """`findings` is a sentence where the slices could not be searched for."""
    lineage, kind = model_lineage(workspace, model), read_json(workspace.base.schema)["kind"]
    parts = [
        f"# Model {model} of {escape(workspace.root.name)}",
        f"This is a {kind} classifier with {len(workspace.classes())} classes. Its figures hold "
        "for traffic like the pool that it was measured on.",
        *("## Metrics", *_metrics(workspace, model)),
        *("## Known weak slices", *_slices(findings)),
        *("## Data and labels", *_data(workspace, lineage)),
        *("## Lineage", markdown_table([["Fact", "Value"], *_facts(lineage)])),
    ]
    # A file's name need not be valid Unicode.
    write_text(folder / FILE, "\n\n".join(parts).encode(errors="replace").decode() + "\n")


def _metrics(workspace: WorkspaceFolder, model: int) -> Iterator[str]:
    # How to buy more labels is nothing to the card's reader.
    yield escape(" ".join(s for s in how_good(workspace, model) if "`deepstate" not in s))
    where = pipeline(workspace.root, model)
    if accuracy := Metrics.read(where.metrics).accuracy:
        rows = len(StoredRows(workspace.base.splits / "test"))
        if isinstance(where, RoundFolder):
            rows = int(pd.read_parquet(where.predictions, columns=["clean"])["clean"].sum())
        clean = Interval(accuracy.clean, *wilson(accuracy.clean * rows, rows), rows)
        yield (
            f"On {counted(rows, 'test row')} held out of the labeled data, its accuracy is "
            f"{ranged(clean)}. With their augmented variants it is {percent(accuracy.mixed)}."
        )
        if accuracy.micro_f1 is not None:
            f1 = percent(accuracy.micro_f1)
            yield f"That counts a row as right if all its classes are. Its micro F1 there is {f1}."
    field = field_of(workspace, workspace.resolution(), model)
    recalls = field.recalls().items() if field else ()
    if lines := [[c, ranged(s.interval), f"{s.labels:,}"] for c, s in recalls if s.interval]:
        yield markdown_table([["Class", "Recall on traffic (95%)", "Random labels"], *lines])
    if lacking := len(workspace.classes()) - len(lines):
        yield f"For {lacking} of the classes there are too few random labels to give a recall."


def _slices(findings: Findings | str) -> list[str]:
    if isinstance(findings, str):
        return [escape(findings)]
    lines = [f"- {escape(f'{group.description}. {group.summary}')}" for group in findings.slices]
    return ["\n".join(lines) or escape(findings.sentences()[0])]


def _data(workspace: WorkspaceFolder, lineage: Mapping[str, Any]) -> Iterator[str]:
    if lineage["mode"] == "imported":
        yield "The model was imported, so what it was trained on is not known."
        return
    sets = Counter(kind for kind, _ in {(row["set"], row["id"]) for row in lineage["rows"]})
    guessed = len({guess["id"] for guess in lineage["guesses"]})
    agreement = workspace.resolution().agreement
    yield (
        f"It trained on {counted(sets['labeled'], 'row')} that came labeled, and on "
        f"{counted(sets['pool'], 'pool row')} answered by "
        f"{counted(len(lineage['labelers']), 'labeler')}."
    )
    if guessed:
        yield f"A teacher's guess stood in for the label of {counted(guessed, 'row')}."
    if agreement is None:
        yield "No row has two answers, so the labelers' agreement is not known."
    counts = _labels_by_class(workspace, lineage["rows"]).most_common()
    yield markdown_table([["Class", "Training labels"], *([c, f"{n:,}"] for c, n in counts)])


def _labels_by_class(workspace: WorkspaceFolder, rows: list[dict[str, Any]]) -> Counter[str]:
    """Each row once, with the label that the newest model saw, under the export's class names."""
    curated, task = Curated(workspace), workspace.settings.data.task
    models = {model for row in rows for model in row["models"]}
    names = {model: curated.renames(pipeline(workspace.root, model).model) for model in models}
    latest = {}
    for row in sorted(rows, key=lambda row: max(row["models"])):
        latest[row["set"], row["id"]] = task.renamed(row["label"], names[max(row["models"])])
    return Counter(dict.fromkeys(curated.classes, 0) | task.counts(latest.values()))


def _facts(lineage: Mapping[str, Any]) -> Iterator[list[str]]:
    yield ["Made", f"{lineage['time']}, {lineage['mode'].replace('_', ' ')}"]
    if lineage["parent"] is not None:
        yield ["Parent", f"model {lineage['parent']}"]
        yield ["Gate", lineage["verdict"]["summary"]]
    for event in lineage["rollbacks"]:
        switch = f"from model {event['from']} to {event['to']}"
        yield [event.get("kind", "rollback").capitalize(), f"{switch}. {event['reason']}"]
    files = [source for source in lineage["sources"] if "answer" not in source["role"]]
    for role in dict.fromkeys(source["role"] for source in files):
        names = [PurePosixPath(source["path"]).name for source in files if source["role"] == role]
        yield [f"Source: {role}", some(names, 5)]
    yield ["Stored as", f"{lineage['path']}, md5 {lineage['md5']}"]
    yield ["Settings", f"{lineage['settings_path']}, seed {lineage['seed']}"]
    yield ["Code", f"DeepState {lineage['environment']['deepstate']}, with {lineage['backend']}"]
