"""One of the workspace's models on rows from outside the rounds."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from deepstate._files import read_json
from deepstate.curation.measure import wilson
from deepstate.curation.metrics import score_guesses
from deepstate.datasets.problems import Problem, stop_on
from deepstate.datasets.readers.memory import Held
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.datasets.store import StoredRows
from deepstate.errors import InputError, some
from deepstate.models import confidence
from deepstate.serving.copies import borrowed
from deepstate.serving.guessing import Guesser, listed
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import RoundFolder

log = logging.getLogger(__name__)


class Predictor:
    """The caller has entered the workspace, so that the user's own code can be imported."""

    def __init__(self, workspace: WorkspaceFolder, number: int, source: Path | Held) -> None:
        self._workspace, self._number, self._source = workspace, number, source
        self._curated = Curated(workspace)

    def predictions(self) -> Iterator[pd.DataFrame]:
        """A table a shard, indexed by each row's place in its file."""
        return map(self._predict, self._shards(labeled=False))

    def evaluation(self) -> dict[str, Any]:
        table = pd.concat(
            rows.table[["label", "digest"]].assign(guess=self._predict(rows)["label"].to_numpy())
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
        return {
            "model": self._number,
            "rows": len(table),
            "accuracy": right / len(table),
            "accuracy_interval": list(wilson(right, len(table))),
            "macro_f1": float(scores[2].mean()) if names else 1.0,
            **(
                {"micro_f1": score_guesses(task, "micro_f1", table["label"], table["guess"])}
                if task.separator
                else {}
            ),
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
        workspace = self._workspace
        options = workspace.settings.data
        schema = Schema.from_json(read_json(workspace.base.schema))
        like = replace(schema, classes=tuple(self._curated.known.accepted(workspace.classes())))
        problems: list[Problem] = []
        count, extremes = 0, []
        size = workspace.settings.pool.shard_rows
        for chunk in read_rows(self._source, options, labeled=labeled, like=like, shard_rows=size):
            problems += chunk.problems
            if options.bad_rows == "stop":
                stop_on(problems)
            if len(rows := chunk.rows):
                count += len(rows)
                extremes += [] if rows.values is None else [rows.values.min(), rows.values.max()]
                yield rows
        if not count:
            stop_on(problems)
            raise InputError(f"There are no rows in {self._source}. Check the path.")
        if problems:
            log.warning("%d rows were set aside: %s", len(problems), some(problems, 5, "; "))
        if extremes:
            _warn_of_another_scale(float(min(extremes)), float(max(extremes)), schema)

    def _warn_of_a_false_figure(self, table: pd.DataFrame) -> None:
        if unknown := sorted(
            {*self._curated.known.task.counts(table["label"])} - {*self._model.classes}
        ):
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
