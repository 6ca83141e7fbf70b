"""Bringing in rows that were labeled elsewhere. They are stored in the ledger's folder."""

import logging
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import file_hash
from deepstate.augment.language_models import placed_on
from deepstate.augment.variants import augment
from deepstate.datasets.content import content_keys
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Problem, stop_on
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.splits import SPLITS, assign_splits, tied_units
from deepstate.datasets.store import StoredRows, write_rows
from deepstate.datasets.task import Task
from deepstate.datasets.windows import overlapping
from deepstate.errors import InputError, did_you_mean, some
from deepstate.labeling import copies
from deepstate.labeling.entries import GIVEN
from deepstate.labeling.ledger import Ledger
from deepstate.workspace import intake
from deepstate.workspace.catalog import has_catalog, held_out_rows, last_with_catalog
from deepstate.workspace.fingerprints import erased_content, require_keys
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.params import read_settings
from deepstate.workspace.stamps import json_hash

log = logging.getLogger(__name__)

_COLUMNS = ["id", "content", "group", "label", "split"]


@dataclass
class Added:
    """What became of a file's rows. `splits` counts those that were added, by split.

    `from_pool` of them were in the pool, and will not be asked for. `known` rows were labeled
    already and keep their label, which for the `disputed` ids is not the file's. `erased` rows
    stay erased.
    """

    splits: dict[str, int] = field(default_factory=dict)
    from_pool: int = 0
    known: int = 0
    disputed: list[str] = field(default_factory=list)
    erased: int = 0


def add_rows(
    workspace: WorkspaceFolder, path: Path, options: DataOptions, *, reason: str, by: str | None
) -> Added:
    """Add all of a file's new rows, or none. The caller holds the workspace and has entered it."""
    curated, summary = Curated(workspace), Added()
    known = curated.known
    rows, unreadable = read_with_classes(curated, path, intake.unmasked(options))
    _check_classes(rows.table, curated.classes, known.task, path)
    require_keys(known)
    given = _keyed(curated.given(arrays=False).table)

    def is_known(table: pd.DataFrame) -> "pd.Series[bool]":
        stored = pd.concat([given, _related_pool_rows(workspace, _keyed(table))])
        return erased_content(known, table) | content_keys(table).isin(stored["content"])

    masks = intake.former_masks(workspace.root, last_with_catalog(workspace))
    rows = intake.mask_new_rows(rows, options.mask, masks, is_known)
    erased = erased_content(known, rows.table)
    rows, summary.erased = rows.take(~erased), int(erased.sum())

    pool = _related_pool_rows(workspace, _keyed(rows.table))
    pool["label"] = pool["id"].map(known.labels)
    rows = _without_known(rows, pd.concat([pool.dropna(subset="label"), given]), summary)
    retired = {key.removeprefix(GIVEN) for key in known.erased}
    rows, clashes = _without_clashes(rows, pd.concat([given, pool]), retired)
    problems = sorted([*unreadable, *clashes])
    if options.bad_rows == "stop":
        stop_on(problems)
    if problems:
        log.warning("%d rows were set aside: %s", len(problems), some(problems, 5, "; "))
    if not len(rows):
        return summary
    if rows.values is not None:
        from deepstate.datasets.validation.checks import validate_input

        # Texts are checked as they are read. Only a suite sees that numbers have another scale.
        validate_input([rows], workspace.schema(), labeled=False).raise_if_failed()

    # The pool may be trained on, so whatever is tied to it must not be held out.
    neighbours = pd.concat([given, pool.assign(split="train")])
    rows = rows.assign(split=_splits(workspace, _keyed(rows.table), neighbours))
    rows = _without_leaks(curated, rows)
    if not len(rows):
        return summary
    keys = dict(zip(content_keys(rows.table), GIVEN + rows.table["id"], strict=True))
    covers = {row: keys[c] for row, c in pool[["id", "content"]].to_numpy() if c in keys}
    summary.splits, summary.from_pool = dict(Counter(rows.table["split"])), len(covers)
    about = {"source": path.name, "splits": summary.splits, "ids": rows.table["id"].tolist()}
    _store(workspace, rows, about | {"covers": covers, "by": by, "reason": reason})
    return summary


def read_with_classes(
    curated: Curated, path: Path, options: DataOptions
) -> tuple[Rows, list[Problem]]:
    """A labeled file, in which a class may go by a former name. The rows have today's."""
    known = curated.known
    like = replace(curated.workspace.schema(), classes=tuple(known.accepted(curated.classes)))
    [chunk] = read_rows(path, options, labeled=True, like=like)
    labels = known.task.relabeled(chunk.rows.table["label"], known.former)
    return chunk.rows.assign(label=labels), chunk.problems


def read_must_pass(curated: Curated, name: str, options: DataOptions) -> tuple[Rows, list[Problem]]:
    """The rows of a `gate.must_pass` file, but for those that were erased."""
    path = curated.workspace.root / Path(name).expanduser()
    options = options.model_copy(update={"labels_path": None})
    rows, problems = read_with_classes(curated, path, options)
    return rows.take(~erased_content(curated.known, rows.table)), problems


def _keyed(table: pd.DataFrame) -> pd.DataFrame:
    """`content` is the same for rows that differ only in letter case or spacing."""
    return table.assign(content=content_keys(table)).reindex(columns=_COLUMNS)


def _check_classes(table: pd.DataFrame, classes: list[str], task: Task, path: Path) -> None:
    table = (
        table.assign(label=table["label"].map(task.classes_of))
        .explode("label")
        .dropna(subset="label")
    )
    unknown = table[~table["label"].isin(classes)].drop_duplicates("label")
    problems = [
        Problem(source, line, f'"{label}" is not a class.{did_you_mean(label, classes)}')
        for source, line, label in unknown[["source", "line", "label"]].head(20).to_numpy()
    ]
    if problems:
        raise InputError(
            some(problems, 20, "\n") + f"\nNothing was added. Correct {path.name}, or add each "
            "class that is truly new with `deepstate labels add-class NAME`."
        )


def _related_pool_rows(workspace: WorkspaceFolder, new: pd.DataFrame) -> pd.DataFrame:
    """The pool rows that share an id, a content or a group with a new row."""
    wanted = {name: set(new[name].dropna()) - {""} for name in _COLUMNS[:3] if name in new}
    found = [pd.DataFrame(columns=_COLUMNS)]
    for round_ in filter(has_catalog, workspace.rounds()):
        for rows in StoredRows(round_.pool):
            table = _keyed(rows.table)
            shared = [table[name].isin(values) for name, values in wanted.items()]
            found.append(table[np.logical_or.reduce(shared)])
    return pd.concat(found, ignore_index=True)


def _without_known(rows: Rows, labeled: pd.DataFrame, summary: Added) -> Rows:
    """Leave out the content that is labeled already. A correction is made by a review."""
    table = _keyed(rows.table)
    known = table["content"].isin(labeled["content"])
    same = set(zip(labeled["content"], labeled["label"], strict=True))
    differing = [
        d for d, label in table[known][["content", "label"]].to_numpy() if (d, label) not in same
    ]
    summary.known = int(known.sum())
    summary.disputed = labeled["id"][labeled["content"].isin(differing)].unique().tolist()
    return rows.take(~known & ~table.duplicated(["id", "content", "label"]))


def _without_clashes(
    rows: Rows, others: pd.DataFrame, retired: set[str]
) -> tuple[Rows, list[Problem]]:
    """An id names one row for ever, so that answers and corrections cannot go astray."""
    same = {(row, content) for row, content in others[["id", "content"]].to_numpy()}
    taken = set(others["id"]) | retired
    table, faults = rows.table, {}
    for number, (row, content) in enumerate(_keyed(table)[["id", "content"]].to_numpy()):
        if row in taken and ((row, content) not in same or row in retired):
            faults[number] = (
                f'the id "{row}" is taken by a row with other content; give this one a new id, '
                'or pass --set data.id_column="" for ids from the content'
            )
    for number in np.flatnonzero(table.duplicated("id")).tolist():
        faults[number] = f'the id "{table["id"][number]}" comes twice, with other content or label'
    problems = [Problem(table["source"][n], table["line"][n], why) for n, why in faults.items()]
    return rows.take(~table.index.isin(list(faults))), problems


def _splits(workspace: WorkspaceFolder, new: pd.DataFrame, old: pd.DataFrame) -> NDArray[Any]:
    """Each new row's split: that of the rows it is tied to, else its own, else a drawn one."""
    table = pd.concat([new, old], ignore_index=True).rename(columns={"content": "digest"})
    named = pd.Index(SPLITS).get_indexer(pd.Index(table["split"]))
    table = table.assign(unit=tied_units(table), rank=named)
    own, others = table[: len(new)], table[len(new) :]
    tied = others.groupby("unit")["rank"]
    if (torn := own["unit"].map(tied.nunique()) > 1).any():
        raise InputError(
            "By content and by group, these rows belong to rows of different splits, which would "
            f"leak into each other: {some(own['id'][torn].tolist())}. Nothing was added. Leave "
            "out the rows whose content is also in the pool or in another group."
        )
    stated = own.groupby("unit")["rank"].transform("max")
    ranks = own["unit"].map(tied.first()).fillna(stated).to_numpy(np.intp, copy=True)
    if moved := int(((own["rank"] >= 0) & (own["rank"] != ranks)).sum()):
        log.warning("%d rows go to another split, where their content or group is.", moved)
    splits, free = np.array(SPLITS)[np.maximum(ranks, 0)], ranks < 0

    settings = read_settings(workspace.base.params)
    # A handful of rows would give too many of them to the held-out splits.
    if own["unit"][free].nunique() * min(settings.split.validation, settings.split.test) >= 1:
        drawn = own[free].drop(columns="split")
        drawn = drawn.assign(label=settings.data.task.strata(drawn["label"]))
        splits[free] = assign_splits(drawn, settings.split, settings.seed)
        # A held-out split that the user chose gets only the rows that the user puts there.
        first = [rows.table.get("split", ()) for rows in StoredRows(workspace.base.labeled)]
        chosen = [name for name in SPLITS if any(name in set(column) for column in first)]
        splits[free & np.isin(splits, chosen)] = "train"
    return splits


def _without_leaks(curated: Curated, rows: Rows) -> Rows:
    """Hold out each copy of a held-out row or of its variant, and leave out overlapping windows.

    The rows that rounds drew to judge by count as test rows, whether or not they have an answer.
    """
    drawn = curated.pool_rows(list(held_out_rows(curated.workspace.rounds())))
    held_out = {"validation": [curated.split("validation", variants=True)]}
    held_out["test"] = [curated.split("test", variants=True), *drawn]
    keys, splits = content_keys(rows.table), rows.table["split"]
    for name, parts in held_out.items():
        splits = splits.mask(keys.isin(content_keys(concat(parts).table)), name)
    rows = rows.assign(split=splits)
    if rows.kind != "series":
        return rows
    old = {name: [curated.split(name)] for name in SPLITS}
    old["test"] += held_out["test"][1:]
    leaking = np.zeros(len(rows), bool)
    for name, parts in old.items():
        leaking |= overlapping(rows, concat(parts)) & (splits != name).to_numpy()
    trains = (splits == "train").to_numpy()
    leaking |= trains & overlapping(rows, rows.take(~trains & ~leaking))
    if leaking.any():
        log.warning("%d windows are left out: they overlap those of another split.", leaking.sum())
    return rows.take(~leaking)


def _store(workspace: WorkspaceFolder, rows: Rows, body: dict[str, Any]) -> None:
    base, ledger, scratch = workspace.base, workspace.ledger, workspace.local / "adding"
    settings = read_settings(base.params)
    shutil.rmtree(scratch, ignore_errors=True)
    for name in body["splits"]:
        part, options = rows.take(rows.table["split"] == name), settings.augment
        if first := len(StoredRows(base.splits / name)):
            count = len(StoredRows(base.variants / name)) // first
            options = options.model_copy(update={"variants": count})
        with placed_on(workspace.settings.device):
            variants = augment(part, options, seed=settings.seed, schema=workspace.schema())
        write_rows(scratch / name, rows.kind, [part])
        write_rows(scratch / "variants" / name, rows.kind, [variants])
    hashes = {name: file_hash(scratch / name) for name in copies.files_in(scratch)}
    folder = f"rows/{json_hash(hashes)[:16]}"
    with ledger.locked():
        _drop_unrecorded(ledger)
        try:
            (ledger.folder / "rows").mkdir(exist_ok=True)
            shutil.move(scratch, ledger.folder / folder)
            files = {f"{folder}/{name}": digest for name, digest in hashes.items()}
            ledger.change("add_rows", **body, folder=folder, files=files)
        finally:
            _drop_unrecorded(ledger)


def _drop_unrecorded(ledger: Ledger) -> None:
    named = {entry.body["folder"] for entry in ledger.entries() if entry.kind == "add_rows"}
    for folder in ledger.folder.glob("rows/*"):
        if f"rows/{folder.name}" not in named:
            shutil.rmtree(folder)
