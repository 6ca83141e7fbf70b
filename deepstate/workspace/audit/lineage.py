"""What made a model: its rows, labels, people, files, settings and code."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from deepstate.datasets.store import StoredRows
from deepstate.labeling.entries import GIVEN, Answer
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.workspace import history, layout
from deepstate.workspace.catalog import read_parts
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import Base, Pipeline, RoundFolder, pipeline
from deepstate.workspace.params import read_settings
from deepstate.workspace.records import Cutoff, Provenance, Sources, Training, VerdictRecord
from deepstate.workspace.settings import Settings
from deepstate.workspace.versioning.lockfiles import read_lock

FORMAT = 1
_PLACE = ["id", "source", "line"]


def settings_path(where: Pipeline) -> str:
    """A base that only `dvc repro` has made has no snapshot of the settings yet."""
    own = where.number or where.params.is_file()
    return where.params.relative_to(where.root).as_posix() if own else layout.PARAMS


def settings_of(where: Pipeline) -> Settings:
    return read_settings(where.root / settings_path(where))


def inherited_from(where: Base | RoundFolder) -> int | None:
    """The model whose weights this one started from."""
    if isinstance(where, RoundFolder) and settings_of(where).train.mode == "fine_tune":
        return Cutoff.read(where.cutoff).model
    return None


def trained_rows(where: Base | RoundFolder) -> pd.DataFrame:
    """What a model was itself trained on: `id`, `label`, and the `set` and `origin` of each row.

    Ids are unique only within a set. A variant's `origin` is its parent's id. A row that was taught
    with a teacher's guess has no `label`, and the class in `guess` where the manifest gives it.
    """
    if isinstance(where, RoundFolder):
        table = pd.read_parquet(where.manifest)
        from_pool = table["folder"].str.startswith(layout.ROUNDS)
        table = table.assign(set=from_pool.map({True: "pool", False: "labeled"}))
    else:
        table = StoredRows(where.splits / "train").table(["id", "label"])
        table = table.assign(origin=table["id"], set="labeled")
        table = table if Training.read(where.training).rows else table.head(0)
    table = table.reindex(columns=["id", "label", "origin", "set", "guess"]).astype(object)
    return table.where(table.notna(), None)


def key_of(kind: str, row: str) -> str:
    """A row of this set, as the ledger names it."""
    return row if kind == "pool" else GIVEN + row


def labelers_of(resolution: Resolution, row: str, label: str) -> dict[str, Answer]:
    """The people whose standing answer to the row is this label, or has a class of it."""
    task = resolution.task
    classes = {label, *task.classes_of(label)}
    given = ((answer, answer.label) for answer in resolution.standing(row) if answer.label)
    return {a.labeler: a for a, own in given if classes & {own, *task.classes_of(own)}}


class PoolFiles:
    """Finds the file that a round read, from the shorter name that its rows give."""

    def __init__(self, round_: RoundFolder) -> None:
        self.hashes: dict[str, str] = Sources.read(round_.sources).files
        self._by_name: dict[str, list[str]] = {}
        for path in sorted(self.hashes, key=len):
            self._by_name.setdefault(PurePosixPath(path).name, []).append(path)

    def path(self, source: str) -> str:
        alike = self._by_name.get(PurePosixPath(source).name, ())
        return next((path for path in alike if f"/{path}".endswith(f"/{source}")), source)


def model_lineage(workspace: WorkspaceFolder, number: int | None = None) -> dict[str, Any]:
    """The lineage of a model, by default the current one. docs/lineage.md describes the keys."""
    current = history.current_model(workspace)
    number = history.check_model(workspace, current if number is None else number)
    chain = [pipeline(workspace.root, number)]
    while (ancestor := inherited_from(chain[-1])) is not None:
        chain.append(pipeline(workspace.root, ancestor))
    where, settings = chain[0], settings_of(chain[0])
    rows, answer_files = _rows(workspace, chain)
    pool_files = _locate(workspace, where, rows)
    stage = "retrain" if number else "model" if settings.labeled.path else "start"
    provenance, training = Provenance.read(where.provenance), Training.read(where.training)
    ran, path = provenance.stages[stage], workspace.relative(where.model)
    first = "imported" if settings.model.path else "first" if settings.labeled.path else "untrained"
    round_ = RoundFolder(workspace.root, number)
    switches = (e for e in history.rollbacks(workspace) if number in (e.from_, e.to))
    return {
        "format": FORMAT,
        "model": number,
        "current": number == current,
        "path": path,
        "md5": read_lock(where)[stage].outs[path],
        "time": ran.ended,
        "mode": settings.train.mode if number else first,
        "parent": Cutoff.read(round_.cutoff).model if number else None,
        "inherits": [ancestor.number for ancestor in chain[1:]],
        "verdict": VerdictRecord.read(round_.verdict).to_json() if number else None,
        "rollbacks": [switch.to_json() for switch in switches],
        "seed": settings.seed,
        "device": training.device,
        "backend": training.backend,
        "environment": provenance.environment_of(stage).to_json(),
        "code": [{"path": name, "md5": md5} for name, md5 in code_hashes(where).items()],
        "sources": [*_base_files(workspace.base), *pool_files, *answer_files],
        "labels": dict(Counter(row["label"] for row in rows).most_common()),
        "labelers": dict(Counter(name for row in rows for name in row["labelers"]).most_common()),
        "settings_path": settings_path(where),
        "settings": settings.model_dump(mode="json", exclude={"notify"}),
        "rows": rows,
        "guesses": _guesses(chain),
    }


def own_training(workspace: WorkspaceFolder, round_: RoundFolder) -> tuple[int, int, list[str]]:
    """How many labeled and guessed rows a round's model trained on, and who gave those labels.

    The people are those whose answers stood at the time, the busiest first.
    """
    table = trained_rows(round_).drop_duplicates(["set", "origin"])
    labeled = table.dropna(subset="label")
    then = resolve(
        workspace.ledger.entries(Cutoff.read(round_.cutoff).entries), workspace.settings.labeling
    )
    people: Counter[str] = Counter()
    for kind, row, label in labeled[["set", "origin", "label"]].itertuples(index=False):
        people.update(list(labelers_of(then, key_of(kind, row), label)))
    return len(labeled), len(table) - len(labeled), [name for name, _ in people.most_common()]


def _guesses(chain: list[Base | RoundFolder]) -> list[dict[str, Any]]:
    """The unlabeled rows that these models were taught with a teacher's guess."""
    guesses: list[dict[str, Any]] = []
    for where in reversed(chain):
        table = trained_rows(where)
        table = table[table["label"].isna()].drop_duplicates("origin")
        pairs = zip(table["origin"], table["guess"], strict=True)
        guesses += ({"id": row, "guess": guess, "model": where.number} for row, guess in pairs)
    return guesses


def _rows(
    workspace: WorkspaceFolder, chain: list[Base | RoundFolder]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The rows that these models learnt from, and the files that added rows or answers.

    A row whose label was corrected between two of the models is listed once for each label.
    """
    rows: dict[tuple[str, str, str], dict[str, Any]] = {}
    files: dict[str, str | None] = {}
    resolution = resolve([], workspace.settings.labeling)
    for where in reversed(chain):
        if isinstance(where, RoundFolder):
            cutoff = Cutoff.read(where.cutoff).entries
            for entry in workspace.ledger.entries(cutoff)[resolution.count :]:
                resolution.add(entry)
        table = trained_rows(where).dropna(subset="label")
        columns = (table[name].tolist() for name in ("set", "origin", "label", "id"))
        for kind, origin, label, own in zip(*columns, strict=True):
            blank = {"id": origin, "set": kind, "label": label, "labelers": {}}
            row = rows.setdefault((kind, origin, label), blank | {"variants": {}, "models": {}})
            row["models"][where.number] = None
            if own != origin:
                row["variants"][own] = None
            answers = labelers_of(resolution, key_of(kind, origin), label)
            row["labelers"].update(answers)
            files.update({a.sha256: a.source for a in answers.values() if a.sha256})
    erased = workspace.resolution().erased
    listed = [
        row
        | {name: list(row[name]) for name in ("labelers", "variants", "models")}
        | {"erased": key_of(row["set"], row["id"]) in erased}
        for _, row in sorted(rows.items())
    ]
    taught = {row["id"] for row in listed if row["set"] == "labeled"}
    added = (entry.body for entry in resolution.additions if taught.intersection(entry.body["ids"]))
    return listed, [
        *({"role": "added", "path": body["source"]} for body in added),
        *({"role": "answers", "path": name, "sha256": h} for h, name in files.items()),
    ]


def _locate(
    workspace: WorkspaceFolder, where: Base | RoundFolder, rows: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Give each row its `source` and `line`. Returns the pool files among those sources."""
    places: dict[tuple[str, str], dict[str, Any]] = {}
    used: dict[tuple[str, int], dict[str, Any]] = {}
    for folder, _, _ in Curated(workspace).folders("train"):
        for row in StoredRows(folder).table(_PLACE).to_dict("records"):
            places["labeled", row["id"]] = {"source": row["source"], "line": row["line"]}
    wanted = [row["id"] for row in rows if row["set"] == "pool"]
    for part in read_parts(where) if isinstance(where, RoundFolder) else ():
        files = PoolFiles(RoundFolder(workspace.root, part.round))
        table = StoredRows(workspace.root / part.pool).table(_PLACE)
        for row in table[table["id"].isin(wanted)].to_dict("records"):
            path = files.path(row["source"])
            places["pool", row["id"]] = {"source": path, "line": row["line"]}
            digest = {"sha256": files.hashes[path]} if path in files.hashes else {}
            used[path, part.round] = {"role": "pool", "path": path, **digest, "round": part.round}
    for listed in rows:
        listed.update(places[listed["set"], listed["id"]])
    return list(used.values())


def _base_files(base: Base) -> Iterator[dict[str, Any]]:
    lock = read_lock(base)
    for role, stage in (("labeled", "ingest"), ("model", "model"), ("model", "start")):
        for path, md5 in lock[stage].deps.items() if stage in lock else ():
            if not path.endswith(".py") and not (base.root / path).is_relative_to(base.folder):
                yield {"role": role, "path": path, "md5": md5}


def code_hashes(where: Pipeline) -> dict[str, str]:
    """The md5 of each module of the user's that the stages ran."""
    deps = (item for stage in read_lock(where).values() for item in stage.deps.items())
    return {path: md5 for path, md5 in deps if path.endswith(".py")}
