"""What became of a row: its source, variants, picks, answers, and the models that learnt it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from deepstate._files import read_json
from deepstate.datasets.store import StoredRows
from deepstate.errors import InputError
from deepstate.workspace import history
from deepstate.workspace.audit.lineage import FORMAT, PoolFiles, inherited_from, lessons
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import SPLITS, Round, pipeline

Record = dict[str, Any]


def row_lineage(workspace: WorkspaceFolder, row: str) -> Record:
    """Every row with this id, or else the parent of the variant that has it.

    There can be several, since the pool and the labeled data may use the same ids.
    """
    history.check_model(workspace, 0)
    # A run may be remaking the files of an open round that has no batch out.
    rounds = [r for r in workspace.rounds() if r.closed or current_batch(r)]
    found = [*_in_pool(workspace, rounds, row), *_in_labeled(workspace, row)]
    found += _left_out(rounds, row)
    if not found:
        for folder in (workspace.base.variants / split for split in SPLITS):
            for variant in _matching(folder, "id", row):
                found += _in_labeled(workspace, variant["parent"])
        folders = (folder for r in rounds for folder in r.variants.iterdir() if folder.is_dir())
        for parent in {v["parent"] for folder in folders for v in _matching(folder, "id", row)}:
            found += _in_pool(workspace, rounds, parent)
    if not found:
        raise InputError(
            f'No row has the id "{row}". `deepstate labels list` and `deepstate lineage --json` '
            "show ids; for a model, use --model N."
        )
    return {"format": FORMAT, "id": row, "rows": found}


def _in_labeled(workspace: WorkspaceFolder, row: str) -> Iterator[Record]:
    base = workspace.base
    for split in SPLITS:
        for stored in _matching(base.splits / split, "id", row):
            yield _stored(stored, "labeled", 0) | {
                "split": split,
                "variants": _variants(base.variants / split, row, 0),
                "state": "labeled",
                "label": stored["label"],
                "models": _learners(workspace, "labeled", row),
            }


def _in_pool(workspace: WorkspaceFolder, rounds: list[Round], row: str) -> Iterator[Record]:
    for round_ in rounds:
        for stored in _matching(round_.pool, "id", row):
            resolution, later = workspace.resolution(), rounds[round_.number - 1 :]
            # A later round makes the variants again if the settings have changed.
            remade = ((r.variants / round_.folder.name, r.number) for r in later)
            state, label = resolution.outcome(row)
            standing = resolution.standing(row)
            yield _stored(stored, "pool", round_.number) | {
                "source": PoolFiles(round_).path(stored["source"]),
                "variants": [v for f, n in remade if f.is_dir() for v in _variants(f, row, n)],
                "picks": [pick for r in later for pick in _picks(r, row)],
                "batches": [
                    {"name": name, "time": ask.time, "withdrawn": name in resolution.withdrawn}
                    for name, ask in resolution.batches.items()
                    if row in ask.ids
                ],
                "answers": [
                    answer._asdict() | {"stands": answer in standing}
                    for answer in resolution.answers(row)
                ],
                "state": state if row in resolution.batch_of else "not asked for",
                "label": label,
                "models": _learners(workspace, "pool", row),
            }


def _left_out(rounds: list[Round], row: str) -> Iterator[Record]:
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


def _picks(round_: Round, row: str) -> Iterator[Record]:
    table = pd.read_parquet(round_.picks)
    for pick in _records(table.assign(rank=table.index + 1)[table["id"] == row]):
        ranked = not pick["sampled"]
        yield {
            "round": round_.number,
            "model": read_json(round_.opening)["model"],
            "strategy": read_json(round_.strategy)["strategy"] if ranked else None,
            **{name: pick[name] if ranked else None for name in ("rank", "score")},
            **{name: pick[name] for name in ("sampled", "reason", "guess")},
            "variant": pick["variant"] or None,
        }


def _learners(workspace: WorkspaceFolder, kind: str, row: str) -> list[Record]:
    """The models trained on the row or a variant of it, and those fine-tuned from one that was."""
    learners: dict[int, Record] = {}
    for number in history.trained_models(workspace):
        where = pipeline(workspace.root, number)
        table = lessons(where)
        own = table[(table["set"] == kind) & (table["origin"] == row)]
        if len(own):
            learners[number] = {"model": number, "inherited": False, "label": own["label"].iloc[0]}
        elif (parent := inherited_from(where)) is not None and parent in learners:
            learners[number] = learners[parent] | {"model": number, "inherited": True}
    return list(learners.values())


def _matching(folder: Path, column: str, value: str) -> Iterator[Record]:
    stored = StoredRows(folder)
    for number, size in enumerate(stored.sizes):
        if size:
            table = stored.shard(number).table
            yield from _records(table[table[column] == value])


def _records(table: pd.DataFrame) -> list[Record]:
    return [{str(key): cell for key, cell in line.items()} for line in table.to_dict("records")]
