"""The gate's evidence for several labels: each class of a row is a question of yes or no."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.gate.contest import SUREST, Contest, is_of_traffic
from deepstate.curation.gate.evidence import NO_LABEL, Evidence, Tally
from deepstate.curation.measure import logit
from deepstate.curation.multi_label.view import teach
from deepstate.curation.options import MetricOptions
from deepstate.curation.view import is_learnt_by
from deepstate.datasets.rows import Rows

Array = NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class CellEvidence(Evidence):
    """An entry is a cell: a row and a class that a model or a person gives it. Answers are 0 or 1.

    Attributes:
        rows, columns: each cell's row and class.
        row_weights: (rows,), with those that have no cell.
    """

    rows: Array
    columns: Array
    row_weights: Array

    def _as_served(self) -> tuple[Array, Array]:
        return self.columns, self.before == 1

    def _resamples(self, rng: np.random.Generator, count: int) -> Array:
        """A row's classes come and go together."""
        return rng.exponential(size=(count, len(self.row_weights)))[:, self.rows]

    def _tally(self, metric: MetricOptions, resample: Array, chances: Array) -> Tally:
        # Where the two agree and nobody has looked, they are taken to be right.
        guessed = np.where(self.before == self.after, 1, np.where(self.after, chances, 1 - chances))
        truth = np.where(self.labels == NO_LABEL, guessed, self.labels)
        weights = resample * self.weights

        answers = self.before, self.after
        if metric.name == "exact_match":
            right, own = np.ones((2, len(self.row_weights))), self.row_weights.copy()
            for line, given in zip(right, answers, strict=True):
                np.multiply.at(line, self.rows, np.where(given, truth, 1 - truth))
            own[self.rows] = weights
            return Tally(own.sum(keepdims=True), right @ own[:, None], np.full((2, 1), own.sum()))

        def by_class(amounts: Array) -> Array:
            return np.bincount(self.columns, weights * amounts, len(self.classes))

        hits = [by_class(given * truth) for given in answers]
        return Tally(by_class(truth), np.array(hits), np.array([*map(by_class, answers)]))


class MultiLabelContest(Contest):
    @cached_property
    def evidence(self) -> CellEvidence:
        table, task, classes = self.table, self.data.task, self.data.classes
        is_labeled = table["label"].notna().to_numpy()
        before, after, marks = (
            task.marks(table[name].fillna(task.label_of([])), classes)
            for name in ("before", "after", "label")
        )
        rows, columns = np.nonzero(before | after | marks)
        weights = table["weight"].to_numpy(float)
        return CellEvidence(
            classes=classes,
            before=before[rows, columns].astype(int),
            after=after[rows, columns].astype(int),
            labels=np.where(is_labeled[rows], marks[rows, columns], NO_LABEL),
            trust=self.trust[rows],
            weights=weights[rows],
            is_counted=(table["source"] == "repeats").to_numpy()[rows],
            is_of_batch=self._is_of_batch[rows],
            care=self._care[0],
            usual_care=self._care[1],
            rows=rows,
            columns=columns,
            row_weights=weights,
        )

    def is_fair(self, table: pd.DataFrame) -> "pd.Series[bool]":
        return pd.Series(True, table.index)

    def by_class(self, test: pd.DataFrame) -> tuple["pd.Series[int]", "pd.Series[str]"]:
        task, classes = self.data.task, self.data.classes
        before, after, marks = (task.marks(test[n], classes) for n in ("before", "after", "label"))
        gains = (after.astype(int) - before)[marks]
        return pd.Series(gains), pd.Series(np.array(classes)[marks.nonzero()[1]], dtype="str")

    def answered(self, rows: Rows) -> pd.DataFrame:
        """An answer is not held against a model where the row was labeled before its class came."""
        table = super().answered(rows)
        sources = ["traffic", "test", "unseen", "repeats"]
        if "source" not in table or not table["source"].isin(sources).all():
            return table
        is_traffic = (table["source"] != "test") & table["id"].isin(self.data.labels.keys())
        unknown = self.data.is_unknown(table["id"], is_traffic, self.data.classes)
        unknown &= table["label"].notna().to_numpy()[:, None]
        task, classes = self.data.multi_label, self.data.classes
        for name in ("before", "after") if unknown.any() else ():
            table[name] = task.labels_from(task.marks(table[name], classes) & ~unknown, classes)
        return table

    def guesses(self) -> Array | None:
        view, evidence = self.view, self.evidence
        table = view.labeled.rows.table
        earlier = view.labeled.take(is_learnt_by(table, self.old) | (table["digest"] == ""))
        if not (earlier.rows.table["digest"] != "").any():
            return self._with_no_teacher()
        teacher = teach(earlier, self.data, view.classes)
        chances = np.vstack(
            [teacher.probabilities(x.features, traffic=is_of_traffic(x)) for x in self._parts]
        )
        # It has no say on repeats, nor on a class that it has no label of.
        logits = logit(chances) * (teacher.marks[earlier.rows.table["digest"] != ""] == 1).any(
            axis=0
        )
        logits = np.pad(logits, [(0, len(self._repeats)), (0, 1)])
        columns = pd.Index(view.classes).get_indexer(pd.Index(evidence.classes))[evidence.columns]
        own = logits[evidence.rows, columns].clip(-SUREST, SUREST)
        return np.asarray(own * (evidence.after - evidence.before))
