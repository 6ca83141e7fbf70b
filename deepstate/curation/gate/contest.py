"""Two models, and the rows, labels and guesses by which they can be compared."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.data import Data, Trained
from deepstate.curation.gate.evidence import Evidence
from deepstate.curation.gate.verdict import Change
from deepstate.curation.options import LoopSettings
from deepstate.curation.teacher import fit_teacher
from deepstate.curation.training import trains_on_guesses
from deepstate.curation.view import Part, TeacherView, is_learnt_by, label_ages
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.windows import overlapping
from deepstate.models.checks import class_numbers
from deepstate.models.confidence import Answers, decide
from deepstate.models.model import Model, rows_at_once

Array = NDArray[Any]

# No guess is taken to be surer than these log-odds.
SUREST = 2.5
# A guess counts half where one of its two classes is known from this many labels.
_FEW_LABELS = 10
# A sample cannot speak for a row that is more of traffic than this. Its own label does.
_MOST_OF_DRAWN = 0.02
_MOST_REPEATED, _MOST_UNSEEN = 5000, 1000
# A first batch is compared with how often a paid crowd is right.
_CROWD = 0.75


def answers_of(model: Model, parts: Iterable[Rows], device: str) -> Answers:
    """Only one part's probabilities are held at a time."""
    chances = (model.predict(part, device=device) for part in parts)
    return Answers.joined(decide(own, model.classes, model.multi_label) for own in chances)


def predicted_classes(model: Model, rows: Rows, device: str = "auto") -> "pd.Series[str]":
    """The label that the model gives each row."""
    size = rows_at_once(model.classes)
    parts = (rows.take(range(len(rows))[n : n + size]) for n in range(0, len(rows), size))
    return pd.Series(answers_of(model, parts, device).labels, dtype="str")


@dataclass
class Contest:
    """Two models, on every row that can tell them apart."""

    old: Trained
    new: Trained
    view: TeacherView
    data: Data
    settings: LoopSettings
    seed: int

    def change_by_labels(self, *, random: bool = False) -> Change:
        """`random` leaves out the picks, which are where the served model is at its worst."""
        evidence = self.evidence
        if random:
            evidence = replace(evidence, trust=evidence.trust * (evidence.weights > 0))
        gains = evidence.gains(self.settings.metric, self.seed)
        return Change.of(gains, self.settings.gate.confidence)

    def describe(self, change: Change) -> str:
        labeled = self.table[self.table["label"].notna() & (self.trust > 0)]
        counts = labeled["source"].value_counts()
        said = f"on traffic, {self.settings.metric} changes by {change}, going by "
        said += f"{counts.get('traffic', 0):,} labels of traffic"
        if "test" in counts:
            said += f" and {counts['test']:,} test rows"
            said += "" if self.view.likeness > 0.8 else ", which are only partly like it"
        if repeats := int((self.table["source"] == "repeats").sum()):
            said += f", and by the copies of {repeats:,} labeled rows that recur"
        return said

    @cached_property
    def table(self) -> pd.DataFrame:
        """A line for each row of `_parts` and then of `_repeats`, with both models' answers."""
        return self.answered(concat([*(part.rows for part in self._parts), self._repeats]))

    @cached_property
    def evidence(self) -> Evidence:
        """People's labels alone."""
        table, view = self.table, self.view
        names = [*view.classes, *table["label"].dropna(), *table["before"], *table["after"]]
        classes = pd.Index(names).unique()
        before, after, labels = (
            classes.get_indexer(pd.Index(table[name])) for name in ("before", "after", "label")
        )
        return Evidence(
            classes=classes.tolist(),
            before=before,
            after=after,
            labels=labels,
            trust=self.trust,
            # What the test rows say of a new class goes into the guesses.
            weights=np.where(self._is_new & (table["source"] == "test"), 0.0, table["weight"]),
            is_counted=(table["source"] == "repeats").to_numpy(),
            is_of_batch=self._is_of_batch,
            care=self._care[0],
            usual_care=self._care[1],
        )

    @cached_property
    def _is_of_batch(self) -> NDArray[np.bool_]:
        answers, table = self.data.answers, self.table
        ids = answers["id"][answers["round"] == self.new.number]
        return (table["id"].isin(ids) & (table["source"] == "traffic")).to_numpy()

    @cached_property
    def _care(self) -> tuple[float, float]:
        """Of the new model's batch, and of those before."""
        answers, number = self.view.reliability.answers, self.new.number
        own, before = (
            answers["accuracy"][rows]
            for rows in (answers["round"] == number, answers["round"] < number)
        )
        return float(own.mean()) if len(own) else 1, float(before.mean()) if len(before) else _CROWD

    @cached_property
    def trust(self) -> Array:
        """For each line of `table`, how far its label tells which model tends to be right."""
        table, view = self.table, self.view
        of_test = view.likeness * self.is_fair(table).to_numpy()
        of_traffic = view.reliability.trust(table, "accuracy") * self._freshness(table["id"])
        trust = np.where(table["source"] == "test", of_test, of_traffic)
        return np.asarray(trust * (table["label"].notna() & (table["source"] != "repeats")))

    def is_fair(self, table: pd.DataFrame) -> "pd.Series[bool]":
        """The test rows can only count against a class that the first file lacks."""
        own = self.view.labeled.rows.table
        first = own["label"][~own["traffic"] & (own["digest"] != "")]
        return table["after"].isin([*first, *table["label"][table["source"] == "test"]])

    def by_class(self, test: pd.DataFrame) -> tuple["pd.Series[int]", "pd.Series[str]"]:
        """For each class of each test row, the gain in finding it, and that class."""
        return row_gains(test), test["label"]

    def _freshness(self, ids: "pd.Series[str]") -> Array:
        traffic = self.data.traffic
        ages = traffic.last_seen[pd.Index(self.data.pool.ids).get_indexer(pd.Index(ids))]
        return np.asarray(self.view.teacher.freshness(ages / traffic.span))

    @cached_property
    def _repeats(self) -> Rows:
        """Labeled rows that recur, each with the `weight` of its later copies.

        A model may have learnt such a row. Its answer to the copies is no less the one that counts.
        """
        data, traffic, recent = self.data, self.data.traffic, self.view.recent
        copies, size = recent * (1 - 1 / traffic.counts.clip(1)), traffic.size
        copies[:size] *= data.pool_labels.notna().to_numpy()
        copies[:size] *= ~data.is_held_out | (recent[:size] > _MOST_OF_DRAWN * recent.sum())
        kept = np.argsort(-copies, kind="stable")[: min(np.count_nonzero(copies), _MOST_REPEATED)]
        kept.sort()
        rows = data.rows(kept[kept < size])
        if traffic.labeled is not None:
            rows = concat([rows, traffic.labeled.take(kept[kept >= size] - size)])
        others = max(sum(part.rows.table["weight"].sum() for part in self._parts), 1)
        weights = others * copies[kept] / max(recent.sum() - copies[kept].sum(), 1e-9)
        return rows.assign(source="repeats", weight=weights)

    @cached_property
    def _parts(self) -> list[Part]:
        """Each row has its `source`, and a `weight`: how much traffic it stands for."""
        view, data = self.view, self.data
        is_drawn = view.is_probe | view.pool.rows.table["label"].notna().to_numpy()
        # A row whose label was set aside is unlabeled again, but a model may have learnt it.
        is_drawn &= ~self._is_learnt(view.pool)
        drawn = view.pool.take(is_drawn)
        weights = drawn.rows.table["id"].map(data.held_out.get).astype(float).fillna(1)
        weights *= view.weights[is_drawn].clip(max=max(_MOST_OF_DRAWN * view.weights.sum(), 1))
        # A picked row stands for no others, but its label tells which model tends to be right.
        learnt = self._is_learnt(view.labeled)
        picked = view.labeled.take(view.teacher.traffic & ~learnt)
        picked = picked.take(~overlapping(picked.rows, view.labeled.rows.take(learnt)))
        # With no guesses to train on, the validation rows choose the epoch.
        tests = [view.test, view.validation] if trains_on_guesses(self.settings) else [view.test]
        described = [(drawn, "traffic", weights), (picked, "traffic", 0.0)]
        described += [(part, "test", view.likeness) for part in tests]
        described.append((self._unseen(~is_drawn), "unseen", 0.0))
        return [
            Part(part.rows.assign(source=source, weight=weight), part.features)
            for part, source, weight in described
        ]

    def _unseen(self, is_left: NDArray[np.bool_]) -> Part:
        """Further traffic that is new to the old model, with no labels.

        It says nothing of the gain, but shows an emptied class where the drawn rows are too few.
        """
        view = self.view
        left = np.flatnonzero(is_left & ~self._is_learnt(view.pool))
        digests = view.labeled.rows.table["digest"]
        is_since = digests.isin([*self.new.labels]) & ~digests.isin([*self.old.labels])
        part = view.pool.take(left[:: len(left) // _MOST_UNSEEN + 1])
        part = part.joined(view.labeled.take(view.teacher.traffic & is_since.to_numpy()))
        return Part(part.rows.assign(label=pd.array([None] * len(part), "str")), part.features)

    def _is_learnt(self, part: Part) -> NDArray[np.bool_]:
        return part.rows.table["digest"].isin([*self.old.labels, *self.new.labels]).to_numpy()

    def answered(self, rows: Rows) -> pd.DataFrame:
        device = self.settings.device
        return rows.table.assign(
            before=predicted_classes(self.old.model, rows, device),
            after=predicted_classes(self.new.model, rows, device),
        )

    def guesses(self) -> Array | None:
        """By a teacher that knows only the labels that the old model learnt from."""
        table = self.view.labeled.rows.table
        earlier = self.view.labeled.take(is_learnt_by(table, self.old) | (table["digest"] == ""))
        if not len(earlier):
            return self._with_no_teacher()
        labels, own = class_numbers(self.view.classes, earlier.rows), earlier.rows.table
        traffic = own["traffic"].to_numpy(bool)
        trust = np.where(traffic, self.view.reliability.trust(own, "accuracy"), 1)
        classes, ages = len(self.evidence.classes), label_ages(own, self.data)
        teacher = fit_teacher(earlier.features, labels, classes, traffic, trust, ages)
        parts = [teacher.scores(part.features, traffic=is_of_traffic(part)) for part in self._parts]
        scores = np.vstack([*parts, np.zeros((len(self._repeats), classes), np.float32)])
        rows, before, after = np.arange(len(scores)), self.evidence.before, self.evidence.after
        logits = teacher.inverse_temperature * (scores[rows, after] - scores[rows, before])
        counts = np.bincount(labels, minlength=classes)
        fewest = np.minimum(counts[before], counts[after])
        logits = logits.clip(-SUREST, SUREST) * fewest / (fewest + _FEW_LABELS)
        return np.where(self._is_new, self._for_new_classes(), logits)

    def _with_no_teacher(self) -> Array | None:
        """An untrained model has no row in its favour. Of a user's own, nothing is known."""
        return None if self.settings.model.path else np.zeros(len(self.evidence.labels))

    @cached_property
    def _is_new(self) -> "pd.Series[bool]":
        """Where the new model answers with a class that the old one lacks."""
        return ~self.table["after"].isin(self.old.model.classes)

    def _for_new_classes(self) -> float:
        """The log-odds that an answer of a new class is right.

        No test row has such a class, so only what traffic gets beyond their share can be right.
        """
        is_test, is_new = (self.table["source"] == "test").to_numpy(), self._is_new.to_numpy()
        weights = self.evidence.weights * ~is_test
        if not (is_test.any() and weights.any()):
            return 0.0
        wrong, given = is_new[is_test].mean(), np.average(is_new, weights=weights)
        odds = (max(given - wrong, 0) + 0.01) / (wrong + 0.01)
        return float(self.view.likeness * np.clip(np.log(odds), -SUREST, SUREST))


def is_of_traffic(part: Part) -> bool:
    return not (part.rows.table["source"] == "test").any()


def row_gains(table: pd.DataFrame) -> "pd.Series[int]":
    """1 for each row that the new model mends, -1 for one that it breaks, and else 0."""
    return (table["after"] == table["label"]).astype(int) - (table["before"] == table["label"])
