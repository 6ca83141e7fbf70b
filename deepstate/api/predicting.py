"""A workspace's model on any rows: `deepstate predict` and `deepstate evaluate`."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from deepstate._files import read_json
from deepstate.api.frames import good_rows
from deepstate.api.settings import existing, for_other_rows
from deepstate.api.tables import csv_text, replacing
from deepstate.curation.measure import wilson
from deepstate.curation.metrics import score_guesses
from deepstate.datasets.readers.memory import Held, hold, options_for
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.datasets.store import StoredRows
from deepstate.errors import some
from deepstate.models import confidence
from deepstate.serving.copies import borrowed
from deepstate.serving.guessing import Guesser, listed
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import RoundFolder

log = logging.getLogger(__name__)

_HEADER = "id,label,confidence(,abstain)?(,recording,start,end)?"


class Predictor:
    """`changes` are to the settings, for rows that are laid out unlike the workspace's own."""

    def __init__(
        self,
        workspace: WorkspaceFolder,
        rows: Any,
        model: int | None,
        changes: Mapping[str, Any] | None,
    ) -> None:
        number = history.current_model(workspace) if model is None else model
        self._number = history.check_model(workspace, number)
        settings = for_other_rows(workspace, changes)
        if isinstance(rows, str | os.PathLike):
            self._source: Path | Held = existing(rows)
        else:
            settings = settings.model_copy(update={"data": options_for(rows, settings.data)})
            self._source = hold(rows, settings.data)
        workspace.settings = settings
        self._workspace, self._curated, self._rows = workspace, Curated(workspace), rows

    def table(self) -> pd.DataFrame:
        """All the predictions, under the rows' own index."""
        with self._workspace.entered():
            table = pd.concat(map(self._predict, self._shards(labeled=False)))
        if isinstance(self._rows, pd.DataFrame | pd.Series):
            return table.set_axis(self._rows.index[table.index])
        return table.reset_index(drop=True) if isinstance(self._source, Path) else table

    def write(self, out: str | Path | TextIO) -> int:
        if isinstance(out, str | os.PathLike):
            with replacing(Path(out).expanduser().resolve(), _HEADER, "predictions") as stream:
                return self.write(stream)
        count = 0
        with self._workspace.entered():
            for table in map(self._predict, self._shards(labeled=False)):
                out.write(csv_text(table.round({"confidence": 6}), header=not count))
                count += len(table)
        return count

    def evaluation(self) -> dict[str, Any]:
        with self._workspace.entered():
            table = pd.concat(
                rows.table[["label", "digest"]].assign(guess=self._predict(rows)["label"].array)
                for rows in self._shards(labeled=True)
            )
        task = self._curated.known.task
        table["label"] = task.relabeled(table["label"], self._curated.known.former)
        self._warn_of_a_false_figure(table)
        names = sorted(task.counts([*table["label"], *table["guess"]]))
        true, given = (task.marks(table[side], names) for side in ("label", "guess"))
        hits, rows, guessed = (marks.sum(axis=0) for marks in (true & given, true, given))
        scores = hits / guessed.clip(1), hits / rows.clip(1), 2 * hits / (rows + guessed), rows
        right = int((table["label"] == table["guess"]).sum())
        micro_f1 = score_guesses(task, "micro_f1", table["label"], table["guess"])
        return {
            "model": self._number,
            "rows": len(table),
            "accuracy": right / len(table),
            "accuracy_interval": list(wilson(right, len(table))),
            "macro_f1": float(scores[2].mean()) if names else 1.0,
            **({"micro_f1": micro_f1} if task.separator else {}),
            "per_class": {
                name: {"precision": float(p), "recall": float(r), "f1": float(f), "rows": int(n)}
                for name, p, r, f, n in zip(names, *scores, strict=True)
            },
        }

    @cached_property
    def _model(self) -> Guesser:
        """Loaded once the first rows have been read, so that a wrong file is refused quickly."""
        with borrowed(self._workspace, self._number) as folder:
            return Guesser(self._curated, self._number, folder)

    def _predict(self, rows: Rows) -> pd.DataFrame:
        """Indexed by each row's place in its file."""
        model = self._model
        guesses, answers = model.guess(rows)
        sure, abstain = confidence.assess(model.cut, listed(rows), guesses, answers.chances)
        labels = pd.array(answers.labels, dtype="str")
        table = rows.table[["id"]].assign(label=labels, confidence=sure)
        if model.cut is not None:
            table = table.assign(abstain=abstain)
        # A window of a recording says which stretch it covers.
        if "recording" in rows.table:
            table = table.join(rows.table[["recording", "start", "end"]])
        return table.set_axis(rows.table["line"].to_numpy() - 1)

    def _shards(self, *, labeled: bool) -> Iterator[Rows]:
        settings = self._workspace.settings
        schema = Schema.from_json(read_json(self._workspace.base.schema))
        like = replace(schema, classes=tuple(self._curated.known.accepted(self._curated.classes)))
        extremes, size = [], settings.pool.shard_rows
        source = self._source
        for rows in good_rows(source, settings.data, labeled=labeled, like=like, shard_rows=size):
            extremes += [] if rows.values is None else [rows.values.min(), rows.values.max()]
            yield rows
        if extremes:
            _warn_of_another_scale(float(min(extremes)), float(max(extremes)), schema)

    def _warn_of_a_false_figure(self, table: pd.DataFrame) -> None:
        named = self._curated.known.task.counts(table["label"])
        if unknown := sorted({*named} - {*self._model.classes}):
            log.warning("The model has no class %s, so it gets those rows wrong.", some(unknown))
        seen = set(StoredRows(self._workspace.base.splits / "train").table(["digest"])["digest"])
        if self._number:
            manifest = RoundFolder(self._workspace.root, self._number).manifest
            seen.update(pd.read_parquet(manifest, columns=["digest"])["digest"])
        if count := int(table["digest"].isin(seen).sum()):
            log.warning(
                "%s of these rows are training data, which flatters the model.", f"{count:,}"
            )


def _warn_of_another_scale(low: float, high: float, schema: Schema) -> None:
    if (limits := schema.limits()) is None:
        return
    if low < limits[0] or high > limits[1] or (schema.beyond_unit and 0 <= low < high <= 1):
        log.warning(
            "The values run from %g to %g, and those of the labeled rows from %g to %g. "
            "If they are in another scale, the predictions mean nothing.",
            *(low, high, schema.low, schema.high),
        )
