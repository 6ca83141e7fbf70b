"""The gate's rules: better, worse, or not yet known."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.data import Data, Trained
from deepstate.curation.gate.evidence import Evidence
from deepstate.curation.gate.verdict import Change, Check, Judgment, Outcome, paired_change
from deepstate.curation.options import GateOptions, LoopSettings
from deepstate.curation.teacher import fit_teacher
from deepstate.curation.training import trains_on_guesses
from deepstate.curation.view import Part, TeacherView, is_learnt_by, label_ages
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.windows import overlapping
from deepstate.errors import some
from deepstate.models.checks import class_numbers
from deepstate.models.confidence import Answers, decide
from deepstate.models.model import Model, rows_at_once

Array = NDArray[Any]

# No guess is taken to be surer than these log-odds.
SUREST = 2.5
# A guess counts half where one of its two classes is known from this many labels.
_FEW_LABELS = 10
# Training has failed if a model is this much worse than the served one on its own labels.
_COLLAPSE = 0.25
# A model is better if it is this likely to gain, and risks a loss of a point no more than this.
_LIKELY, _RISK, _TOLERATED_LOSS = 0.6, 0.2, 0.01
# Guesses have no say where labels alone give this chance of a gain, or this chance of a loss.
_SURE_OF_LABELS, _DOUBT_OF_LABELS = 0.9, 0.8
# A batch cannot speak for its own model where the other labels give this chance of a loss.
_DOUBT_OF_OTHERS = 0.55
# A sample cannot speak for a row that is more of traffic than this. Its own label does.
_MOST_OF_DRAWN = 0.02
_MOST_REPEATED = 5000
_RULE = "It is better on rows that it did not train on"
_CHANGED = ["id", "digest", "text", "source", "label", "before", "after"]


def predicted_classes(model: Model, rows: Rows, device: str = "auto") -> "pd.Series[str]":
    """The label that the model gives each row."""
    size = rows_at_once(model.classes)
    parts = (rows.take(range(len(rows))[n : n + size]) for n in range(0, len(rows), size))
    chances = (model.predict(part, device=device) for part in parts)
    answers = Answers.joined(decide(own, model.classes, model.multi_label) for own in chances)
    return pd.Series(answers.labels, dtype="str")


def weigh(evidence: Evidence, settings: LoopSettings, seed: int) -> tuple[Outcome, Change]:
    """Labels decide where they can. Guesses only settle what labels leave open."""
    gate = settings.gate
    alone = evidence.labels_alone().gains(settings.metric, seed)
    by_labels = Change.of(alone, gate.confidence)
    if by_labels.high < 0:
        return "worse", by_labels
    if _is_better(alone, gate) and np.mean(alone > 0) > _SURE_OF_LABELS:
        change = by_labels
    else:
        helped = evidence.gains(settings.metric, seed)
        change = Change.of(helped, gate.confidence)
        if not _is_better(helped, gate) or np.mean(alone < 0) >= _DOUBT_OF_LABELS:
            return ("worse" if change.high < 0 and by_labels.mean <= 0 else "undecided"), change
    # A model and the labels that judge it may share a batch's mistake, such as two swapped classes.
    apart = evidence.without_batch()
    others = apart.labels_alone().gains(settings.metric, seed)
    if _loses(others) > _DOUBT_OF_OTHERS and _loses(apart.gains(settings.metric, seed)) > 0.5:
        return "undecided", Change.of(others, gate.confidence)
    return "better", change


def _loses(gains: Array) -> float:
    return float(np.mean(gains < -_TOLERATED_LOSS))


def _is_better(gains: Array, gate: GateOptions) -> bool:
    is_likely, is_safe = np.mean(gains > 0) >= _LIKELY, _loses(gains) <= _RISK
    return bool(is_likely and is_safe and Change.of(gains, gate.confidence).low >= gate.min_gain)


@dataclass
class Contest:
    """Two models, on every row that can tell them apart."""

    old: Trained
    new: Trained
    view: TeacherView
    data: Data
    settings: LoopSettings
    seed: int

    def judgment(self, must_pass: Rows | None = None) -> Judgment:
        evidence = replace(self.evidence, guesses=self._guesses())
        outcome, change = weigh(evidence, self.settings, self.seed)
        checks = [Check(_RULE, outcome == "better", self.describe(change))]
        table, changes = self.table, {"traffic": change}
        test = table[table["source"] == "test"]
        if len(test := test[self._is_fair(test)]):
            changes["clean"] = paired_change(_gains(test).to_numpy(), self.settings.gate.confidence)
            checks += self._against_forgetting(*self._by_class(test), changes["clean"])
        if not all(check.passed for check in checks[1:]) and outcome != "worse":
            # Test rows that are unlike traffic can hold a model back, but not condemn it.
            outcome = "worse" if self.view.likeness > 0.5 else "undecided"
        if (fit := self._change_on_its_labels()).high < -_COLLAPSE:
            reason = f"on the labels that it trained on, accuracy changes by {fit}"
            checks.append(Check("Training has learnt its labels", False, reason))
            outcome = "worse"
        if must_pass is not None:
            rows = self._answered(must_pass).assign(source="must pass")
            checks.append(_must_pass(rows))
            table = pd.concat([rows, table], ignore_index=True)
            outcome = outcome if checks[-1].passed else "worse"
        is_changed = (table["before"] == table["label"]) != (table["after"] == table["label"])
        return Judgment(
            self.new.number, outcome, checks, changes, table[is_changed].filter(_CHANGED)
        )

    def _change_on_its_labels(self) -> Change:
        """No measure of a model, but it shows failed training where little else could."""
        view = self.view
        rows = view.labeled.rows.take(view.teacher.freshness(view.teacher.ages) >= 0.5)
        if not len(rows):
            return Change(0, 0, 0)
        table = self._answered(rows.take(np.arange(0, len(rows), len(rows) // 1000 + 1)))
        return paired_change(_gains(table).to_numpy(), self.settings.gate.confidence)

    @cached_property
    def change_by_labels(self) -> Change:
        """By random ones alone. A batch's picks are where the served model is at its worst."""
        evidence = replace(self.evidence, trust=self.evidence.trust * (self.evidence.weights > 0))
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
        return self._answered(concat([*(part.rows for part in self._parts), self._repeats]))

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
            care=self._care,
        )

    @cached_property
    def _is_of_batch(self) -> NDArray[np.bool_]:
        answers, table = self.data.answers, self.table
        ids = answers["id"][answers["round"] == self.new.number]
        return (table["id"].isin(ids) & (table["source"] == "traffic")).to_numpy()

    @cached_property
    def _care(self) -> float:
        answers = self.view.reliability.answers
        own = answers["accuracy"][answers["round"] == self.new.number]
        return float(own.mean()) if len(own) else 1.0

    @cached_property
    def trust(self) -> Array:
        """For each line of `table`, how far its label tells which model tends to be right."""
        table, view = self.table, self.view
        of_test = view.likeness * self._is_fair(table).to_numpy()
        of_traffic = view.reliability.trust(table, "accuracy") * self._freshness(table["id"])
        trust = np.where(table["source"] == "test", of_test, of_traffic)
        return np.asarray(trust * (table["label"].notna() & (table["source"] != "repeats")))

    def _is_fair(self, table: pd.DataFrame) -> "pd.Series[bool]":
        """The test rows can only count against a class that the first file lacks."""
        own = self.view.labeled.rows.table
        first = own["label"][~own["traffic"] & (own["digest"] != "")]
        return table["after"].isin([*first, *table["label"][table["source"] == "test"]])

    def _by_class(self, test: pd.DataFrame) -> tuple["pd.Series[int]", "pd.Series[str]"]:
        """For each class of each test row, the gain in finding it, and that class."""
        return _gains(test), test["label"]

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
        drawn = view.pool.take(is_drawn)
        weights = drawn.rows.table["id"].map(data.held_out.get).astype(float).fillna(1)
        weights *= view.weights[is_drawn].clip(max=max(_MOST_OF_DRAWN * view.weights.sum(), 1))
        # A picked row stands for no others, but its label tells which model tends to be right.
        digests = view.labeled.rows.table["digest"]
        learnt = digests.isin(self.old.labels.keys()) | digests.isin(self.new.labels.keys())
        picked = view.labeled.take(view.teacher.traffic & ~learnt.to_numpy())
        picked = picked.take(~overlapping(picked.rows, view.labeled.rows.take(learnt)))
        # With no guesses to train on, the validation rows choose the epoch.
        tests = [view.test, view.validation] if trains_on_guesses(self.settings) else [view.test]
        described = [(drawn, "traffic", weights), (picked, "traffic", 0.0)]
        described += [(part, "test", view.likeness) for part in tests]
        return [
            Part(part.rows.assign(source=source, weight=weight), part.features)
            for part, source, weight in described
        ]

    def _answered(self, rows: Rows) -> pd.DataFrame:
        device = self.settings.device
        return rows.table.assign(
            before=predicted_classes(self.old.model, rows, device),
            after=predicted_classes(self.new.model, rows, device),
        )

    def _guesses(self) -> Array | None:
        """By a teacher that knows only the labels that the old model learnt from."""
        table = self.view.labeled.rows.table
        earlier = self.view.labeled.take(is_learnt_by(table, self.old) | (table["digest"] == ""))
        if not len(earlier):
            return None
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

    def _against_forgetting(
        self, gains: "pd.Series[int]", labels: "pd.Series[str]", overall: Change
    ) -> Iterator[Check]:
        """The staler the test rows are, or the less like traffic, the more they may fall."""
        gate = self.settings.gate
        scale = 1 / max(self.view.likeness, 0.1 * self.view.teacher.freshness(1))
        # Only a gain that people's labels prove excuses a further fall.
        proven = max(self.change_by_labels.low, 0)
        limit = min(scale * gate.max_clean_drop + proven, 1)
        yield Check(
            "The test rows do not clearly fall (gate.max_clean_drop)",
            overall.high >= -limit,
            f"accuracy on the test rows changes by {overall}, and may fall by "
            f"{100 * limit:.1f} points",
        )
        limit = min(scale * gate.max_class_drop + proven, 1)
        # Among many classes some fall by chance, so the level is shared between them (Bonferroni).
        level = 1 - (1 - gate.confidence) / max(labels.nunique(), 1)
        falls = [
            f'class "{name}" changes by {change} on the test rows'
            for name, own in gains.groupby(labels)
            if (change := paired_change(own.to_numpy(), level)).high < -limit
        ]
        yield Check(
            "No class clearly falls on the test rows (gate.max_class_drop)",
            not falls,
            "; ".join(falls) or f"no class clearly falls by more than {100 * limit:.0f} points",
        )


def is_of_traffic(part: Part) -> bool:
    return not (part.rows.table["source"] == "test").any()


def _gains(table: pd.DataFrame) -> "pd.Series[int]":
    """1 for each row that the new model mends, -1 for one that it breaks, and else 0."""
    return (table["after"] == table["label"]).astype(int) - (table["before"] == table["label"])


def _must_pass(table: pd.DataFrame) -> Check:
    broken = table[(table["before"] == table["label"]) & (table["after"] != table["label"])]
    reason = f"it breaks {len(broken):,} of the {len(table):,} rows that must pass"
    if len(broken):
        reason += f", on lines {some(broken['line'].tolist())} of their file"
    return Check("It breaks no row that must pass (gate.must_pass)", broken.empty, reason)
