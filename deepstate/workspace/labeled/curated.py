"""The labeled rows and the models, with the ledger's changes laid over what is stored."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.store import StoredRows
from deepstate.errors import some
from deepstate.labeling.entries import GIVEN, answers_in
from deepstate.labeling.filled import Stored
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.workspace import history, layout
from deepstate.workspace.catalog import Catalog, held_out_rows, last_with_catalog
from deepstate.workspace.fingerprints import current_id, erased_rows
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Cutoff

if TYPE_CHECKING:
    from deepstate.models.model import Model

log = logging.getLogger(__name__)

_PLACE = ["folder", "shard", "row"]


class Curated:
    """The labeled data as of `known`, which is by default the whole ledger."""

    def __init__(self, workspace: WorkspaceFolder, known: Resolution | None = None) -> None:
        self.workspace = workspace
        self.known = known or workspace.resolution()

    @property
    def classes(self) -> list[str]:
        return self.known.classes(self.workspace.first_classes())

    def split(self, name: str, *, variants: bool = False) -> Rows:
        """The given rows of a split: those of the first file, then those that were added.

        With `variants`, all their first variants follow, then all the second, and so on. The
        columns `folder`, `shard` and `row` say where each is stored, under its first label.
        """
        parts = list(self._parts(name))
        labels = self._labels(concat([rows for rows, _ in parts]))
        kept = labels.notna().to_numpy()
        blocks = [rows for rows, _ in parts]
        if variants:
            stored = [(rows, self._load(folder)) for rows, folder in parts if len(rows)]
            for number in range(len(stored[0][1]) // len(stored[0][0]) if stored else 0):
                blocks += (_variant(rows, made, number) for rows, made in stored)
        rows = concat(blocks)
        times = len(rows) // max(len(kept), 1)
        rows = rows.assign(label=pd.array(np.tile(labels.to_numpy(object), times), dtype="str"))
        return rows if kept.all() else rows.take(np.tile(kept, times))

    def given(self, *, arrays: bool = True) -> Rows:
        """Every given row that is not erased, with its `key`, `split` and `origin`.

        Its `label` is missing where the row no longer counts, as after a "cannot tell". Without
        `arrays`, only the table is read.
        """
        self.workspace.first_classes()  # Before the first run, this says what to do.
        parts = ((name, self._parts(name, arrays=arrays)) for name in layout.SPLITS)
        rows = concat([rows.assign(split=name) for name, own in parts for rows, _ in own])
        added = rows.table["folder"].str.startswith(layout.LEDGER).to_numpy(bool)
        rows = rows.assign(
            label=self._labels(rows),
            key=GIVEN + rows.table["id"],
            origin=np.where(added, "added", "labeled"),
        )
        return self._named(rows.take(~erased_rows(self.known, rows.table, GIVEN)))

    def labeled(self) -> Rows:
        """Every row that has a label, given or bought, with its `key`, `split` and `origin`.

        No two have the same `id`: where a pool row has it too, a given row goes by its key.
        The bought rows that models are judged by, and never train on, are in the test split.
        """
        known, given = self.known, self.given()
        given = given.take(given.table["label"].notna())
        own, keys = given.table["id"], given.table["key"]
        twins = {key for row, key in known.covered.items() if key == GIVEN + row}
        clash = own.isin(known.batch_of) & ~keys.isin(twins)
        parts = [given.assign(id=own.mask(clash, keys))]
        labels, held = known.labels, held_out_rows(self.workspace.rounds())
        for rows in self.pool_rows(list(labels)):
            ids = rows.table["id"]
            origin = [f"round {known.batches[known.batch_of[row]].round}" for row in ids]
            split = np.where(ids.isin(held), "test", "train")
            parts.append(rows.assign(key=ids, label=ids.map(labels), split=split, origin=origin))
        rows = concat(parts)
        if gone := sorted(set(labels).difference(rows.table["key"])):
            log.warning("These labeled rows have left the pool, and are left out: %s", some(gone))
        unwanted = [*_PLACE, "guess"]
        return replace(rows, table=rows.table.drop(columns=unwanted, errors="ignore"))

    def rows(self, keys: Sequence[str]) -> Rows:
        """The content of these rows, in this order and with the key as `id`, as far as it is there.

        `label` is today's label, where there is one.
        """
        given = self._given.take(self._given.table["key"].isin(keys))
        parts = [given.assign(id=given.table["key"])]
        for rows in self.pool_rows([key for key in keys if not self.known.is_given(key)]):
            labels = [self.known.outcome(row)[1] for row in rows.table["id"]]
            parts.append(rows.assign(label=pd.array(labels, dtype="str")))
        rows = concat(parts)
        order = pd.Index(rows.table["id"]).get_indexer(pd.Index(list(keys), dtype="str"))
        return self._named(rows.take(order[order >= 0]))

    def kept_in_review(self) -> set[str]:
        """The keys of the rows that were put up for review, and whose label the review upheld."""
        known, kept = self.known, set()
        reviews = {key: known.review(key) for key in known.listed}
        done = {key: r for key, r in reviews.items() if r and not known.awaits_review(key)}
        for number in {known.listed[key].number for key in done}:
            keys = [key for key in done if known.listed[key].number == number]
            then = self._labels_at(number, keys)
            kept |= {key for key in keys if then.get(key) == done[key].label}
        return kept

    def _as_exported(self, name: str) -> dict[str, str]:
        """The labels that an export of this name shows, of the rows that were answered since."""
        known, count = self.known, self.workspace.exports().entries.get(name)
        if count is None or count >= known.count:
            return {}
        since = self.workspace.ledger.entries(known.count)[count:]
        answers = (a for entry in since if entry.kind == "answers" for a in answers_in(entry))
        # What was changed from that very file may be changed back in it.
        return self._labels_at(count, sorted({a.id for a in answers if a.source != name}))

    def _labels_at(self, entries: int, keys: Sequence[str]) -> dict[str, str]:
        """These rows' labels when the ledger had so many entries, under today's class names."""
        then = resolve(self.workspace.ledger.entries(entries), self.workspace.settings.labeling)
        table = Curated(self.workspace, then).rows(keys).table.dropna(subset="label")
        names = self.known.renames(entries)
        return dict(zip(table["id"], self.known.task.relabeled(table["label"], names), strict=True))

    def pool_rows(self, ids: Sequence[str]) -> Iterator[Rows]:
        """These rows of the pool, in parts. The batches hold nearly all, and are quick to read."""
        wanted = set(ids) - self.known.erased
        for round_ in self.workspace.rounds():
            for rows in StoredRows(round_.batch) if wanted and round_.batch.is_dir() else ():
                found = rows.take(rows.table["id"].isin(wanted))
                wanted.difference_update(found.table["id"])
                yield found
        if wanted and (last := last_with_catalog(self.workspace)):
            catalog = Catalog(last)
            if len(places := catalog.originals[catalog.ids.isin(wanted).to_numpy()]):
                yield catalog.fetch(places)

    def stored(self) -> Stored:
        """What an import is checked against. It is empty where the data is not checked out."""
        if not (self.workspace.base.splits.is_dir() and self.workspace.base.training.is_file()):
            return Stored()
        table = self.given(arrays=False).table
        labels = table["label"].astype(object).where(table["label"].notna(), None)
        texts = {}
        if "text" in table:
            texts = dict(zip(table["key"].tolist(), table["text"].tolist(), strict=True))
            for rows in self.pool_rows(list(self.known.batch_of)):
                texts.update(zip(rows.table["id"], rows.table["text"], strict=True))
        given = dict(zip(table["key"].tolist(), labels.tolist(), strict=True))
        return Stored(given, texts, partial(current_id, self.known), self._as_exported)

    def comparable(self, keys: Sequence[str], guesses: "pd.Series[str]") -> "pd.Series[str]":
        """A model's answers for these rows, less the classes that their labels are silent on."""
        task, first = self.known.task, self.workspace.first_classes()
        pairs = zip(keys, guesses, strict=True)
        kept = (
            {*task.classes_of(guess)} - {*self.known.unknown(key, first)} for key, guess in pairs
        )
        return pd.Series(map(task.label_of, kept), guesses.index, dtype="str")

    def renames(self, model: Path) -> dict[str, str]:
        """Today's name for those classes of the model in this folder that have a new one."""
        cutoff = model.with_name("cutoff.json")
        return self.known.renames(Cutoff.read(cutoff).entries if cutoff.is_file() else 0)

    def renamed(self, model: "Model", folder: Path) -> "Model":
        """The model from this folder, with its classes renamed and merged as the labels are."""
        names = {old: new for old, new in self.renames(folder).items() if old in model.classes}
        return model.renamed(names) if names else model

    def model(self, number: int | None = None) -> "Model":
        """A model with today's classes: by default the current one."""
        from deepstate.models.opening import load_classifier

        number = history.current_model(self.workspace) if number is None else number
        folder = layout.pipeline(self.workspace.root, number).model
        return self.renamed(load_classifier(folder), folder)

    def folders(self, split: str) -> Iterator[tuple[Path, Path, dict[str, str]]]:
        """Where the first file's rows of a split lie, and then each added file's.

        With each come the folder of their variants, and today's names for their classes.
        """
        base, known = self.workspace.base, self.known
        yield base.splits / split, base.variants / split, known.renames()
        for entry in known.additions:
            folder = self.workspace.root / layout.LEDGER / entry.body["folder"]
            if entry.body["splits"].get(split):
                # Rows that another clone added may have names from before a rename here.
                names = known.former | known.renames(entry.number)
                yield folder / split, folder / "variants" / split, names

    @cached_property
    def _given(self) -> Rows:
        return self.given()

    def _parts(self, name: str, *, arrays: bool = True) -> Iterator[tuple[Rows, Path]]:
        """The stored rows of a split under today's class names, and where their variants lie."""
        for folder, variants, names in self.folders(name):
            rows = self._load(folder, arrays=arrays)
            yield rows.assign(label=self.known.task.relabeled(rows.table["label"], names)), variants

    def _load(self, folder: Path, *, arrays: bool = True) -> Rows:
        name = self.workspace.relative(folder)
        shards = enumerate(s if arrays else Rows("text", s.table) for s in StoredRows(folder))
        return concat([s.assign(folder=name, shard=n, row=np.arange(len(s))) for n, s in shards])

    def _labels(self, rows: Rows) -> "pd.Series[str]":
        """Today's label of each given row; missing for those that no longer count."""
        known, labels = self.known, rows.table["label"]
        if not known.curated:
            return labels
        # Where somebody answered for the same row in the pool after all, that answer counts.
        twins = (key for row, key in known.covered.items() if known.outcome(row)[1] is not None)
        changed = known.corrections | dict.fromkeys(twins)
        pairs = zip(rows.table["id"].tolist(), labels.tolist(), strict=True)
        now = pd.Series([changed.get(GIVEN + row, label) for row, label in pairs], dtype="str")
        return now.mask(erased_rows(self.known, rows.table, GIVEN))

    def _named(self, rows: Rows) -> Rows:
        return replace(rows, channels=self.workspace.schema().channels)


def _variant(rows: Rows, made: Rows, number: int) -> Rows:
    """Variant `number` of each row. Rows that were stored with too few repeat what they have."""
    if not len(made):
        return rows.assign(parent=rows.table["id"])
    return made.take((number * len(rows) + np.arange(len(rows))) % len(made))
