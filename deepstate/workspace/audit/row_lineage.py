"""What became of a row: its source, variants, picks, answers and changes, and who learnt it."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from deepstate.datasets.store import StoredRows
from deepstate.errors import InputError
from deepstate.labeling.entries import GIVEN, Entry
from deepstate.labeling.resolve import Resolution
from deepstate.workspace import history
from deepstate.workspace.audit.lineage import (
    FORMAT,
    PoolFiles,
    inherited_from,
    key_of,
    trained_rows,
)
from deepstate.workspace.batches import picked_rounds
from deepstate.workspace.fingerprints import current_id
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import SPLITS, RoundFolder, pipeline
from deepstate.workspace.records import Opening, Strategy

Record = dict[str, Any]


def row_lineage(workspace: WorkspaceFolder, row: str) -> Record:
    """Every row with this id, or else the parent of the variant that has it.

    There can be several, since the pool and the labeled data may use the same ids.
    """
    history.check_model(workspace, 0)
    rounds, curated = picked_rounds(workspace), Curated(workspace)
    known = curated.known
    row = current_id(known, row)
    found = [*_in_pool(curated, rounds, row), *_in_labeled(curated, row)]
    found += _left_out(rounds, row)
    if not found and row.startswith(GIVEN):
        found += _in_labeled(curated, row.removeprefix(GIVEN))
    if not found:
        for _, folder, _ in (f for split in SPLITS for f in curated.folders(split)):
            for variant in _matching(folder, "id", row):
                found += _in_labeled(curated, variant["parent"])
        folders = (folder for r in rounds for folder in r.variants.iterdir() if folder.is_dir())
        for parent in {v["parent"] for folder in folders for v in _matching(folder, "id", row)}:
            found += _in_pool(curated, rounds, parent)
    if not found:
        raise InputError(
            f'No row has the id "{row}". `deepstate labels list` and `deepstate lineage --json` '
            "show ids; for a model, use --model N."
        )
    for record in found:
        key = key_of("labeled" if record["set"] == "labeled" else "pool", record["id"])
        record["changes"] = list(_changes(workspace, key, record.get("first_label")))
        if key in known.erased and record["set"] != "left out":
            record |= {"state": "erased", "label": None, "text": None, "digest": None}
            record["variants"] = [variant | {"text": None} for variant in record["variants"]]
    return {"format": FORMAT, "id": row, "rows": found}


def _changes(workspace: WorkspaceFolder, key: str, first_label: str | None) -> Iterator[Record]:
    """What the ledger says of the row beside its answers, oldest first."""
    entries = workspace.ledger.entries()
    added = next((e for e in entries if e.kind == "add_rows" and key in _keys(e)), None)
    # The classes that the row was ever given, under the names of the moment.
    classes = {first_label} if added is None else set()
    for entry in entries:
        body, facts = entry.body, None
        if entry.kind == "answers":
            classes.update(said.get("label") for said in body["answers"] if said["id"] == key)
        elif entry.kind == "rename":
            classes = {*workspace.settings.data.task.counts(filter(None, classes))}
            names = {old: new for old, new in body["names"].items() if old in classes}
            classes, facts = {names.get(c, c) for c in classes}, {"names": names} if names else None
        elif entry is added:
            classes.add(first_label)
            facts = {"source": body["source"]}
        elif entry.kind == "add_rows" and key in body["covers"]:
            facts = {"source": body["source"], "as": body["covers"][key]}
        elif entry.kind in ("reopen", "review", "erase") and key in body["ids"]:
            facts = {}
        if facts is not None:
            about = {"time": entry.time, "by": body["by"], "reason": body.get("reason", "")}
            yield {"kind": entry.kind, **about, **facts}


def _keys(addition: Entry) -> set[str]:
    return {GIVEN + row for row in addition.body["ids"]}


def _in_labeled(curated: Curated, row: str) -> Iterator[Record]:
    known, key = curated.known, GIVEN + row
    for split in SPLITS:
        for folder, variants, _ in curated.folders(split):
            for stored in _matching(folder, "id", row):
                label = _given_label(curated, key)
                yield _stored(stored, "labeled", 0) | {
                    "split": split,
                    "variants": _variants(variants, row, 0),
                    "answers": _answers(known, key),
                    "state": "cannot_tell" if label is None else "labeled",
                    "first_label": stored["label"],
                    "label": label,
                    "models": learners(curated.workspace, "labeled", [row]),
                }


def _given_label(curated: Curated, key: str) -> str | None:
    """Today's label of a row that came labeled. An answer to its twin in the pool overrules it."""
    known = curated.known
    twins = (known.outcome(row)[1] for row, given in known.covered.items() if given == key)
    own = curated.rows([key]).table["label"].dropna()
    return next(filter(None, (*twins, *own)), None)


def _answers(known: Resolution, key: str) -> list[Record]:
    standing = known.standing(key)
    return [answer._asdict() | {"stands": answer in standing} for answer in known.answers(key)]


def _in_pool(curated: Curated, rounds: list[RoundFolder], row: str) -> Iterator[Record]:
    for round_ in rounds:
        for stored in _matching(round_.pool, "id", row):
            resolution, later = curated.known, rounds[round_.number - 1 :]
            # A later round makes the variants again if the settings have changed.
            remade = ((r.variants / round_.folder.name, r.number) for r in later)
            state, label = resolution.outcome(row)
            if label is None and row in resolution.covered:
                label = _given_label(curated, resolution.covered[row])
                state = state if label else "cannot_tell"
            is_asked = row in resolution.batch_of or row in resolution.covered
            yield _stored(stored, "pool", round_.number) | {
                "source": PoolFiles(round_).path(stored["source"]),
                "variants": [v for f, n in remade if f.is_dir() for v in _variants(f, row, n)],
                "picks": [pick for r in later for pick in _picks(r, row)],
                "batches": [
                    {"name": name, "time": ask.time, "withdrawn": name in resolution.withdrawn}
                    for name, ask in resolution.batches.items()
                    if row in ask.ids
                ],
                "answers": _answers(resolution, row),
                "state": state if is_asked else "not asked for",
                "label": label,
                "models": learners(curated.workspace, "pool", [row]),
            }


def _left_out(rounds: list[RoundFolder], row: str) -> Iterator[Record]:
    for round_ in rounds:
        table = pd.read_parquet(round_.pool / "left-out.parquet")
        # Rows that could not be read are listed with an empty id.
        for line in _records(table[table["id"] == row]) if row else ():
            source = PoolFiles(round_).path(line["source"])
            yield {**line, "set": "left out", "source": source, "round": round_.number}


def _stored(stored: Record, kind: str, number: int) -> Record:
    return {
        "id": stored["id"],
        "set": kind,
        "split": None,
        "round": number,
        **{name: stored.get(name) for name in ("source", "line", "digest", "text")},
        **{name: [] for name in ("variants", "picks", "batches", "answers")},
    }


def _variants(folder: Path, row: str, number: int) -> list[Record]:
    return [
        {name: variant.get(name) for name in ("id", "operator", "seed", "text")} | {"round": number}
        for variant in _matching(folder, "parent", row)
    ]


def _picks(round_: RoundFolder, row: str) -> Iterator[Record]:
    table = pd.read_parquet(round_.picks)
    for pick in _records(table.assign(rank=table.index + 1)[table["id"] == row]):
        ranked = not pick["sampled"]
        yield {
            "round": round_.number,
            "model": Opening.read(round_.opening).model,
            "strategy": Strategy.read(round_.strategy).strategy if ranked else None,
            **{name: pick[name] if ranked else None for name in ("rank", "score")},
            **{name: pick[name] for name in ("sampled", "reason", "guess")},
            "held": bool(pick.get("held")),
            "variant": pick["variant"] or None,
        }


def learners(workspace: WorkspaceFolder, kind: str, rows: Collection[str]) -> list[Record]:
    """The models trained on these rows or their variants, and those fine-tuned from one that was.

    `label` is what the model was taught. It is None where that was a teacher's `guess`.
    """
    found: dict[int, Record] = {}
    for number in history.trained_models(workspace) if rows else ():
        where = pipeline(workspace.root, number)
        table = trained_rows(where)
        own = table[(table["set"] == kind) & table["origin"].isin(rows)]
        if len(own):
            first = own.sort_values("label").iloc[0]
            taught = {"label": first["label"], "guess": first["guess"]}
            found[number] = {"model": number, "inherited": False, **taught}
        elif (parent := inherited_from(where)) is not None and parent in found:
            found[number] = found[parent] | {"model": number, "inherited": True}
    return list(found.values())


def _matching(folder: Path, column: str, value: str) -> Iterator[Record]:
    stored = StoredRows(folder)
    for number, size in enumerate(stored.sizes):
        if size:
            table = stored.shard(number).table
            yield from _records(table[table[column] == value])


def _records(table: pd.DataFrame) -> list[Record]:
    return [{str(key): cell for key, cell in line.items()} for line in table.to_dict("records")]
