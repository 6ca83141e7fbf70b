"""A round, with no files: `pick` a batch, `learn` a candidate, `judge` it, and `measure` models."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.data import Data, Trained
from deepstate.curation.gate.contest import Contest, answers_of, predicted_classes
from deepstate.curation.gate.judge import judgment, regression
from deepstate.curation.gate.verdict import Verdict, failure, paired_change
from deepstate.curation.measure import UNKNOWN, Guesses, proportional_chances, risks, systematic
from deepstate.curation.options import LoopSettings
from deepstate.curation.pick import Batch, PoolTraces, drawn, frequent, picked
from deepstate.curation.splicing import with_splices
from deepstate.curation.traffic import ATTENTION_TO_EARLIER
from deepstate.curation.training import gather, trains_on_guesses, with_features
from deepstate.curation.view import TeacherView, most_viewed, view_of
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.windows import overlapping
from deepstate.models.confidence import Answers
from deepstate.models.model import Model, rows_at_once
from deepstate.models.opening import to_retrain
from deepstate.models.training import History, TrainingSet
from deepstate.selection.choose import Selection, choose
from deepstate.selection.options import LEARNING, budget_count
from deepstate.selection.request import Advice, Candidates, Labeled

Array = NDArray[Any]
Mask = NDArray[np.bool_]

# The most of a batch that goes to judging a model that waits, and of its rest to second opinions.
_JUDGING_SHARE, _SECOND_OPINION_SHARE = 0.25, 0.15
# A second opinion also tells of the labelers, so it needs only this much of a new row's doubt.
_DOUBT_OF_SECOND_OPINION = 0.6
_MOST_ANSWERS = 3
# The most of a batch that is asked for outright.
_OUTRIGHT_SHARE = 0.5
# The strategy picks among the newest rows, but among at least this many for each pick.
_CHOICE = 5
_CLEAR_LEAD = 0.02


@dataclass(frozen=True)
class Round:
    """`served` is the model in service. `data` has the batch's labels once they are in."""

    number: int
    served: Trained
    data: Data
    settings: LoopSettings

    @property
    def seed(self) -> int:
        return self.settings.seed_of(self.number)

    @cached_property
    def view(self) -> TeacherView:
        return view_of(self.served, self.data, self.settings)

    def pick(
        self,
        traces: PoolTraces,
        free: Mask,
        *,
        waiting: Trained | None = None,
        asked_again: Collection[str] = (),
    ) -> Batch:
        """Args:
        free: marks the pool rows that may be asked for.
        waiting: an undecided model, which part of the batch then helps to judge.
        asked_again: the ids for which a second opinion is still to come.
        """
        options, originals = self.settings.select, self.data.pool.originals
        free = free & (self.data.counts > 0)
        budget, rng = (
            budget_count(options.budget, int(free.sum())),
            np.random.default_rng(self.seed),
        )
        drawing = round(options.random_share * budget)
        outright = self.outright(free, budget)[: budget - drawing]
        free[self.data.pool.parents[outright["candidate"]]] = False
        fresh = free & self.data.may_be_drawn
        # Drawn before the picks, or it would lack the hard rows.
        sample, inclusion = self._sample(fresh, min(drawing, int(fresh.sum())), rng)
        eligible = free.copy()
        eligible[sample] = False
        count = budget - len(outright) - len(sample)
        most = min(round(_JUDGING_SHARE * budget), count)
        disputed = self._disputed(waiting, self._newest(eligible & fresh, budget))
        judging = rng.permutation(disputed)[:most]
        eligible[judging] = False
        count -= len(judging)
        again = self._in_doubt(eligible, count, asked_again)[: int(_SECOND_OPINION_SHARE * count)]
        count -= len(again)
        eligible = self._newest(self._clear_of_held_out(eligible, free, count), count)
        eligible = self._clear_of_probe(eligible, count)
        chosen = self.rank(traces, eligible, count)
        parts = [
            picked(chosen),
            outright,
            drawn(originals[again], "second opinion"),
            drawn(originals[judging], "judging"),
            drawn(originals[sample], "random", inclusion[sample]),
        ]
        picks, is_even = pd.concat(parts, ignore_index=True), not self._is_uneven
        is_even &= np.array_equal(fresh, free) and outright.empty
        return Batch(picks, chosen.strategy, chosen.explanation, None if is_even else inclusion)

    def outright(self, free: Mask, budget: int) -> pd.DataFrame:
        """The picks that leave nothing to choose or to chance.

        A drawn row that has lost its answer widens every interval until it has one again. A row
        that a sample of `budget` would be sure to meet is not drawn, or no model could learn it.
        """
        data, recent, originals = self.data, self.view.recent, self.data.pool.originals
        owed, own = free & data.is_held_out, recent[: len(free)]
        is_sure = proportional_chances(own, free, budget) >= 1
        common = np.flatnonzero(free & ~owed & is_sure & (data.counts > 1))
        common = common[np.argsort(-own[common], kind="stable")]
        parts = [
            drawn(originals[owed], "random again"),
            frequent(originals[common], own[common] / recent.sum()),
        ]
        return pd.concat(parts, ignore_index=True)[: ceil(_OUTRIGHT_SHARE * budget)]

    def rank(
        self, traces: PoolTraces, eligible: Mask, count: int, strategy: str | None = None
    ) -> Selection:
        """The strategy's own picks among the `eligible` pool rows and their variants."""
        options, pool, classes = self.settings.select, self.data.pool, self.served.model.classes
        strategy = strategy or options.strategy
        validation = self.data.split("validation", variants=True)
        labeled = None
        if len(validation):
            labels = pd.Index(classes).get_indexer(pd.Index(validation.table["label"]))
            parents = np.arange(len(validation)) % len(self.data.split("validation"))
            labeled = Labeled(traces.validation, labels, parents)
        live = self.data.traffic.traced(pool.parents)
        candidates = Candidates(
            traces.shards,
            pool.parents[live],
            eligible[pool.parents[live]],
            hidden=lambda: self._hidden_states(self._pool_in_parts(live)),
            training_hidden=lambda: self._hidden_states(iter([self.data.split("train")])),
        )
        is_advised = self._has_advice and strategy in LEARNING and eligible.any()
        chosen = choose(
            candidates,
            count,
            strategy=strategy,
            labeled=labeled,
            seed=self.seed,
            classes=classes,
            traced=traces.traced,
            multi_label=self.data.task.separator is not None,
            advice=self._advice(live) if is_advised else None,
            **options.model_dump(include={"aim", "confidence", "similarity", "weighted"}),
        )
        return replace(chosen, indices=live[chosen.indices])

    def training_set(self) -> TrainingSet:
        return gather(self.data, self.view, self.settings, np.random.default_rng(self.seed))

    def learn(self, training_set: TrainingSet) -> tuple[Trained, History]:
        """Train a candidate. Raises `Diverged` or `NotTrainableError`."""
        settings, start = self.settings, self.served.model
        if trains_on_guesses(settings):
            training_set = with_features(training_set, self.data, self.view)
            rng = np.random.default_rng(self.seed)
            training_set = with_splices(training_set, self.data, self.view, rng)
        if not settings.train.function:
            start = to_retrain(start, training_set, settings.model, self.seed)
        model, history = start.trained(
            training_set, settings.train, seed=self.seed, device=settings.device
        )
        return Trained.on(self.number, model, training_set.rows.table), history

    def judge(
        self,
        candidate: Trained | str | None,
        *,
        waiting: Trained | None = None,
        replaced: Trained | None = None,
        must_pass: Rows | None = None,
    ) -> Verdict:
        """Args:
        candidate: the new model, or why training gave none. None in a round that only measures.
        waiting: an earlier model that was undecided.
        replaced: the model that was in service before the served one.
        """
        own, earlier, warning, remarks = None, None, None, []
        if isinstance(candidate, Trained):
            own = judgment(self._contest(self.served, candidate), must_pass)
            remarks = list(self._on_the_teacher(candidate.model))
        elif candidate is not None:
            own = failure(self.number, candidate)
        if waiting and not (own and own.outcome == "better"):
            earlier = judgment(self._contest(self.served, waiting), must_pass)
        approval = self.settings.gate.approval
        if replaced and Verdict(own, earlier, approval).promotes is None:
            warning = regression(self._contest(replaced, self.served))
        return Verdict(own, earlier, approval, warning, remarks)

    def outputs(self, model: Model) -> Answers:
        """A model's answers for the pool and then the validation rows.

        A retired row is not read, and gets the first label, with no confidence.
        """
        is_read = np.append(self.data.counts > 0, np.ones(len(self.view.validation), bool))
        live = self.data.pool.originals[self.data.counts > 0]
        parts = chain(self._pool_in_parts(live), [self.view.validation.rows])
        read = answers_of(model, parts, self.settings.device)
        numbers, confidences = np.zeros(len(is_read), int), np.zeros(len(is_read))
        numbers[is_read], confidences[is_read] = read.numbers, read.chances
        return Answers(read.names, numbers, confidences)

    def measure(
        self, classes: list[str], guesses: Array, confidences: Array, asked: Mask
    ) -> tuple[Guesses, Guesses]:
        """From a model's `outputs`, its risk of being wrong on the pool and on the validation rows.

        `asked` marks the pool rows that have been handed out.
        """
        view, ids = self.view, self.data.pool.ids
        traffic, size = view.teacher.traffic, len(ids)
        learnt = pd.Index(ids).get_indexer(pd.Index(view.labeled.rows.table["id"][traffic]))
        checked = size + np.arange(len(view.validation))
        support = confidences.astype(float)
        of_labeled, of_checked = self._teacher_on_known()
        parts = (view.numbers, view.alone), (learnt, of_labeled), (checked, of_checked)
        for rows, chances in parts:
            support[rows] = self._support(chances, classes, guesses[rows])
        # Of a large pool the teacher sees a part, and every row with a label. To use more of the
        # sample's rows than of the rest would bias the estimate.
        lots, unasked = self.data.lots, view.numbers[~asked[view.numbers]]
        if len(unasked) >= most_viewed(self.data, self.settings) // 2:
            unseen = np.flatnonzero(lots > lots[unasked].max(initial=0))
            support[unseen] = confidences[unseen]
        labels = np.full(len(guesses), UNKNOWN)
        # A class that the model lacks gets a number that is no guess.
        names = pd.Index(view.validation.rows.table["label"])
        labels[checked] = pd.Index(classes).get_indexer(names) % 2**31
        risk = risks(guesses, confidences, support, labels).risk.astype(np.float16)
        return Guesses(guesses[:size], risk[:size]), Guesses(guesses[size:], risk[size:])

    def _teacher_on_known(self) -> tuple[Array, Array]:
        """Its probabilities for the pool rows that it learnt, each left out, and for validation."""
        teacher = self.view.teacher
        checked = teacher.probabilities(self.view.validation.features, traffic=False)
        return teacher.out_of_fold(teacher.traffic), checked

    def _support(self, chances: Array, labels: list[str], guesses: Array) -> Array:
        """By the teacher's `chances`, how likely each guess is right. It is a place in `labels`."""
        own = pd.Index(self.view.classes).get_indexer(pd.Index(labels))[guesses]
        return np.asarray(chances[np.arange(len(own)), own] * (own >= 0))

    @property
    def _has_advice(self) -> bool:
        return self.settings.teacher.enabled

    def _contest(self, old: Trained, new: Trained) -> Contest:
        return Contest(old, new, self.view, self.data, self.settings, self.seed)

    @cached_property
    def _is_uneven(self) -> bool:
        return bool(self.data.traffic.span > 1 or (self.data.counts != 1).any())

    def _sample(self, free: Mask, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The numbers of `count` free rows, and each pool row's chance, which follows traffic."""
        numbers = np.flatnonzero(free)
        if not self._is_uneven:
            return rng.choice(numbers, count, False), np.full(len(free), count / max(free.sum(), 1))
        is_newest = self.data.traffic.last_seen < 1
        sizes = (self.view.recent * np.where(is_newest, 1, ATTENTION_TO_EARLIER))[: len(free)]
        inclusion = proportional_chances(sizes, free, count)
        return systematic(rng.permutation(numbers), inclusion, count, rng), inclusion

    def _newest(self, eligible: Mask, count: int) -> Mask:
        ages = self.data.traffic.last_seen[: len(eligible)]
        oldest = np.sort(ages[eligible])[: _CHOICE * count].max(initial=0)
        return np.asarray(eligible & ((ages < 1) | (ages <= oldest)))

    def _disputed(self, waiting: Trained | None, eligible: Mask) -> Array:
        """The numbers of eligible rows that neither model trained on, and on which they differ."""
        if waiting is None:
            return np.empty(0, np.intp)
        view, device = self.view, self.settings.device
        unseen = view.is_probe & eligible[view.numbers]
        rows = view.pool.rows.take(unseen)
        old, new = (predicted_classes(one.model, rows, device) for one in (self.served, waiting))
        return view.numbers[unseen][(old != new).to_numpy()]

    def _in_doubt(self, eligible: Mask, count: int, asked_again: Collection[str]) -> Array:
        """The numbers of labeled rows that are about as open as the last new row to be picked."""
        if not count or self.data.answers["labeler"].nunique() < 2:
            return np.empty(0, np.intp)
        view = self.view
        new = np.sort(self._doubts(view.probabilities[eligible[view.numbers]]))[-count:]
        rows = view.reliability.answers.groupby("id")["doubt"].agg(["max", "size"])
        rows = rows[rows["size"] < min(_MOST_ANSWERS, len(view.reliability.people))]
        rows = rows[rows["max"] > _DOUBT_OF_SECOND_OPINION * new.min(initial=1)]
        ids = rows["max"].sort_values(ascending=False, kind="stable").index
        ids = ids[~ids.isin([*asked_again, *self.data.held_out])]
        numbers = pd.Index(self.data.pool.ids).get_indexer(ids[ids.isin(self.data.labels.keys())])
        return numbers[self.data.counts[numbers] > 0]

    def _doubts(self, chances: Array) -> Array:
        """(rows,), the chance that the teacher's likeliest label is wrong."""
        return np.asarray(1 - chances.max(axis=1))

    def _clear_of_held_out(self, eligible: Mask, free: Mask, count: int) -> Mask:
        """A window that overlaps a held-out one cannot train, so its label would be wasted."""
        if not count or self.view.pool.rows.kind != "series":
            return eligible
        view, clear = self.view, eligible.copy()
        held = view.pool.rows.take((self.data.is_held_out | free & ~eligible)[view.numbers])
        held = concat([held, view.validation.rows, view.test.rows])
        clear[view.numbers[overlapping(view.pool.rows, held)]] = False
        return clear if clear.sum() >= count else eligible

    def _clear_of_probe(self, eligible: Mask, count: int) -> Mask:
        """Without its hardest rows, the gate's sample would hide most of what a model gains."""
        options = self.settings.select
        if not (self._has_advice and options.strategy in LEARNING and options.aim != "find_errors"):
            return eligible
        clear = eligible.copy()
        probe = self.view.numbers[self.view.is_probe]
        clear[probe[self.data.counts[probe] == 1]] = False
        return clear if clear.sum() >= count else eligible

    def _advice(self, live: Array) -> Advice:
        view = self.view
        places = np.flatnonzero(self.data.counts[view.numbers])
        return Advice(
            np.searchsorted(live, self.data.pool.originals[view.numbers[places]]),
            view.probabilities[places],
            view.class_weights,
            lambda rows: view.teacher.covariance(view.pool.features.take(places[rows])),
            view.weights[places],
        )

    def _pool_in_parts(self, candidates: Array) -> Iterator[Rows]:
        size = rows_at_once(self.served.model.classes)
        for start in range(0, len(candidates), size):
            yield self.data.pool.take(candidates[start : start + size])

    def _hidden_states(self, parts: Iterator[Rows]) -> Iterator[tuple[Array, Array]]:
        for rows in parts:
            yield from self.served.model.hidden_states(rows, device=self.settings.device)

    def _on_the_teacher(self, candidate: Model) -> Iterator[str]:
        """What the user should know of the teacher, going by people's labels alone."""
        view = self.view
        held = view.pool.rows.table["label"].notna().to_numpy()
        rows, chances = view.pool.rows.take(held), view.alone[held]
        if not self.settings.teacher.function:
            checked = view.teacher.probabilities(view.validation.features, traffic=False)
            rows, chances = concat([rows, view.validation.rows]), np.vstack([chances, checked])
        if not len(rows) or not self.settings.teacher.enabled:
            return
        labels = rows.table["label"].to_numpy()
        theirs = np.array(view.classes)[chances.argmax(axis=1)] == labels
        ours = predicted_classes(candidate, rows, self.settings.device).to_numpy() == labels
        lead = paired_change(theirs.astype(int) - ours, self.settings.gate.confidence)
        if lead.low > 0 and lead.mean >= _CLEAR_LEAD:
            yield (
                f"The teacher alone beats the new model by {lead} on {len(rows):,} held-out "
                "labels. A larger pool, or more train.epochs, may narrow the gap."
            )
