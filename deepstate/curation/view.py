"""The teacher's view of a round: what it has learnt, and makes of the pool and the people."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from deepstate.curation.data import Data, Trained, stable_random
from deepstate.curation.features.space import Features, features_of
from deepstate.curation.labelers import Reliability, weigh_answers
from deepstate.curation.metrics import check_metric, class_weights
from deepstate.curation.options import LoopSettings
from deepstate.curation.teacher import MOST_ROWS, Teacher, best_share, fit_blend, fit_teacher
from deepstate.datasets.content import content_keys
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.windows import locate, overlapping
from deepstate.models.checks import class_numbers
from deepstate.selection.options import budget_count

Array = NDArray[Any]

_MOST_CHECKED, _MOST_CHANCES = 2000, 10_000_000
_FEW_LABELS, _MOST_WITH_NAMES = 3, MOST_ROWS + 1000
# The logit of a label that a review has settled.
_CERTAIN = 30
_PROBE_SHARE, _MOST_PROBED = 0.1, 1500
_WINDOWS_A_STRETCH = 4
# The teacher's shift at which the validation rows count half in saying how good the model is.
_HALVING_SHIFT = 0.1
# The share of neighbours from the other side, doubled, at which two sets are apart, and alike.
_APART, _ALIKE, _MOST_COMPARED = 0.6, 0.9, 500
# The rows that tell the newest traffic from the earlier, and the least that the earlier counts.
_ENOUGH_TO_COMPARE, _LEAST_OF_EARLIER = 150, 0.05


@dataclass(frozen=True)
class Part:
    """Some rows, and the teacher's features of them."""

    rows: Rows
    features: Features

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Any) -> "Part":
        return Part(self.rows.take(places), self.features.take(np.asarray(places)))

    def joined(self, other: "Part") -> "Part":
        return Part(concat([self.rows, other.rows]), self.features.joined(other.features))


Guess = Callable[[Part], tuple[Array, Array]]


@dataclass(frozen=True)
class TeacherView:
    """Attributes:
    classes: the model's, then those that only the labels have.
    guess: gives `alone` and `probabilities` for other rows, where that costs nothing.
    labeled: what `teacher` learnt from. Its column `traffic` marks the rows from the pool.
    validation, test: labeled rows of the first file that it did not learn from.
    pool: a sample of the unlabeled rows, and all that are held out. `numbers` are theirs in the
        whole pool, and the next three arrays have a line for each.
    alone: (rows, classes), the teacher's own probabilities.
    probabilities: the same, blended with the model's as far as the model has earned it.
    is_probe: (rows,), true for the unlabeled ones that training leaves out, to judge by.
    class_weights: (classes,), how much a row of each class counts toward the metric.
    likeness: from 0 to 1, how far traffic looks like the first file, and that file still holds.
    recent: for each row of `Data.traffic`, how much of recent traffic it is. Earlier traffic counts
        as far as it looks like the newest, and as its labels still hold.
    weights: (rows,), how much of that each row of `pool` stands for. The unlabeled average 1.
    """

    classes: list[str]
    teacher: Teacher
    guess: Guess | None
    labeled: Part
    validation: Part
    test: Part
    pool: Part
    numbers: NDArray[np.intp]
    alone: Array
    probabilities: Array
    is_probe: NDArray[np.bool_]
    class_weights: Array
    likeness: float
    recent: Array
    weights: Array
    reliability: Reliability


def most_viewed(data: Data, settings: LoopSettings) -> int:
    """The most unlabeled rows that the teacher looks at. Each costs memory for every class."""
    return min(settings.teacher.pool_rows, _MOST_CHANCES // max(len(data.classes), 1))


def viewed_rows(data: Data, settings: LoopSettings) -> tuple[list[Rows], NDArray[np.intp]]:
    """The labeled, validation, test, unsettled and pool rows that it looks at; the last's numbers.

    Where there are too many, a hash chooses, so that each round finds most features cached.
    """
    bought = _some_of_each_class(data.rows(data.trainable), MOST_ROWS * 4 // 5)
    train = _some_of_each_class(data.split("train"), MOST_ROWS - len(bought))
    labeled = concat([train.assign(traffic=False), bought.assign(traffic=True)])
    checked = [
        _some_of_each_class(data.split(name), _MOST_CHECKED) for name in ("validation", "test")
    ]
    is_open = data.pool_labels.isna() & ~data.pool.ids.isin(list(data.erased)) & ~data.is_held_out
    is_open &= data.counts > 0
    sample = np.argsort(np.where(is_open, data.lots, np.inf), kind="stable")
    budget = budget_count(settings.select.budget, int(is_open.sum()))
    count = min(max(most_viewed(data, settings), 2 * budget), is_open.sum())
    numbers = np.union1d(sample[:count], np.flatnonzero(data.is_held_out))
    unsettled = np.flatnonzero(data.pool_labels.isna() & data.pool.ids.isin(data.answers["id"]))
    return [labeled, *checked, data.rows(unsettled[-_MOST_CHECKED:]), data.rows(numbers)], numbers


@dataclass(frozen=True)
class Sample:
    """What a teacher is given. `TeacherView` explains most fields.

    `unlearnt` are the rows that people answered and the teacher does not learn: those that are held
    out, and those whose votes give no label, without which a tie would count against nobody.
    """

    classes: list[str]
    labeled: Part
    validation: Part
    test: Part
    pool: Part
    numbers: NDArray[np.intp]
    unlearnt: Part
    likeness: float

    @property
    def people(self) -> Rows:
        """The labeled rows, less the classes' names."""
        return self.labeled.rows.take(self.labeled.rows.table["digest"] != "")


def sample_of(
    served: Trained, data: Data, settings: LoopSettings, few_labels: float = _FEW_LABELS
) -> Sample:
    """For text, the name of a class with `few_labels` stands in for one more row of it."""
    check_metric(settings.metric, data.classes)
    (people, checked, tested, tied, unlabeled), numbers = viewed_rows(data, settings)
    counts = data.task.counts(people.table["label"])
    # A class joins the model's head with its first label, and not before.
    taught = set(counts) - set(served.model.classes)
    classes = served.model.classes + [name for name in data.classes if name in taught]
    rare = [name for name in classes if counts[name] < few_labels]
    labeled, validation, test, unsettled, pool = _with_features(
        data,
        classes,
        concat([people, _class_names(people, rare)]),
        checked.take(data.task.has_only(checked.table["label"], classes)),
        tested,
        tied,
        unlabeled,
    )
    is_first = ~labeled.rows.table["traffic"] & (labeled.rows.table["digest"] != "")
    traffic = pool
    if len(pool) < _MOST_COMPARED:  # What the picks leave of a small pool is no sample of it.
        traffic = pool.joined(labeled.take(labeled.rows.table["traffic"].to_numpy(bool)))
    likeness = _likeness(labeled.take(is_first.to_numpy(bool)), traffic)
    unlearnt = pool.take(pool.rows.table["label"].notna()).joined(unsettled)
    return Sample(classes, labeled, validation, test, pool, numbers, unlearnt, likeness)


def view_of(served: Trained, data: Data, settings: LoopSettings) -> TeacherView:
    sample = sample_of(served, data, settings)
    classes = sample.classes
    labeled, teacher, reliability = _teach(sample, data)
    guess = None
    if not settings.teacher.function:
        blend = _blend(teacher, served, labeled, sample.validation, classes, settings.device)
        guess = partial(_guess, teacher, served, blend, settings.device)
    return viewed(replace(sample, labeled=labeled), teacher, guess, reliability, data, settings)


def _guess(
    teacher: Teacher, served: Trained, blend: Array, device: str, part: Part
) -> tuple[Array, Array]:
    scores = teacher.scores(part.features)
    alone = softmax(teacher.inverse_temperature * scores, axis=1)
    if not blend[1]:
        return alone, alone
    logits = log_probabilities(served.model.predict(part.rows, device=device), scores.shape[1])
    return alone, softmax(float(blend[0]) * scores + float(blend[1]) * logits, axis=1)


def part_beside(view: TeacherView, rows: Rows, data: Data) -> Part:
    """Further rows, with features that go with the view's."""
    known = concat([part.rows for part in (view.labeled, view.validation, view.test, view.pool)])
    features = features_of(concat([known, rows]), data.vectors(), len(known))
    own = features.take(slice(len(known), None))
    return Part(rows, replace(own, share_of_second=view.labeled.features.share_of_second))


def viewed(
    sample: Sample,
    teacher: Teacher,
    guess: Guess | None,
    reliability: Reliability,
    data: Data,
    settings: LoopSettings,
) -> TeacherView:
    """The view, once the teacher has learnt. With no `guess`, the user's own function guesses."""
    classes, pool, numbers = sample.classes, sample.pool, sample.numbers
    if guess:
        alone, probabilities = guess(pool)
    else:
        asked = str(settings.teacher.function), sample.people, pool.rows, classes, data.task
        alone = probabilities = data.cache.probabilities(*asked)
    is_newest, earlier = data.traffic.last_seen[numbers] < 1, 1.0
    if min(is_newest.sum(), (~is_newest).sum()) >= _ENOUGH_TO_COMPARE:
        earlier = max(_likeness(pool.take(is_newest), pool.take(~is_newest)), _LEAST_OF_EARLIER)
    recent = data.traffic.weights(teacher.ageing, earlier)
    weights = _sampled_weights(data, numbers, recent)
    totals = weights @ probabilities + 1e-3
    return TeacherView(
        classes=classes,
        teacher=teacher,
        # The user's own features may be paid for, so they are asked for real rows alone.
        guess=None if settings.teacher.features else guess,
        labeled=sample.labeled,
        validation=sample.validation,
        test=sample.test,
        pool=pool,
        numbers=numbers,
        alone=alone,
        probabilities=probabilities,
        is_probe=_probe(pool.rows, sample.people) & ~data.is_held_out[numbers],
        class_weights=class_weights(totals / totals.sum(), classes, settings.metric),
        likeness=sample.likeness * teacher.freshness(1),
        recent=recent,
        weights=weights,
        reliability=reliability,
    )


def is_learnt_by(table: pd.DataFrame, trained: Trained) -> NDArray[np.bool_]:
    """Whether the model learnt each row, under the label that it has now."""
    return (table["digest"].map(trained.labels.get) == table["label"]).to_numpy(bool)


def label_ages(table: pd.DataFrame, data: Data) -> Array | None:
    """The teacher's `ages` of labeled rows, or None where all traffic came at once.

    A label is as old as the last occurrence of its row.
    """
    if data.traffic.span == 1:
        return None
    numbers = pd.Index(data.pool.ids).get_indexer(pd.Index(table["id"]))
    return np.where(table["traffic"], data.traffic.last_seen[numbers] / data.traffic.span, 1)


def log_probabilities(probabilities: Array, classes: int) -> Array:
    """A class that the model lacks gets what the model expects of the true one."""
    logs = np.log(probabilities + 1e-3)
    expected = (probabilities * logs).sum(axis=1, keepdims=True)
    return np.hstack([logs, np.repeat(expected, classes - logs.shape[1], axis=1)])


def _sampled_weights(data: Data, numbers: Array, recent: Array) -> Array:
    """Where the teacher sees a part of the pool, a row also stands for those that it does not."""
    weights = recent[numbers]
    sampled = numbers[~data.is_held_out[numbers]]
    if not len(sampled):
        return np.ones(len(numbers))
    is_unseen = data.pool_labels.isna().to_numpy() & (data.lots > data.lots[sampled].max())
    cut = data.lots[is_unseen].min(initial=np.inf)
    chances = (cut * data.priorities[numbers].clip(1e-9)).clip(max=1)
    weights = weights / chances
    return np.asarray(weights / weights[~data.is_held_out[numbers]].mean())


def _with_features(data: Data, classes: list[str], *sets: Rows) -> list[Part]:
    """The first set is labeled."""
    features = features_of(concat(sets), data.vectors())
    places = np.split(np.arange(len(features)), np.cumsum([len(rows) for rows in sets[:-1]]))
    if features.second is not None:
        targets = data.task.marks(sets[0].table["label"], classes).astype(np.float32)
        features = replace(features, share_of_second=best_share(features.take(places[0]), targets))
    return [Part(rows, features.take(own)) for rows, own in zip(sets, places, strict=True)]


def _teach(sample: Sample, data: Data) -> tuple[Part, Teacher, Reliability]:
    """Fit the teacher, weigh the answers by it, and fit it again where some are in doubt.

    In the labeled rows that come back, a disputed row has its likeliest answer.
    """
    labeled, unlearnt, classes = sample.labeled, sample.unlearnt, sample.classes
    table, numbers = labeled.rows.table, class_numbers(classes, labeled.rows)
    traffic = table["traffic"].to_numpy(bool)
    ages = label_ages(table, data)
    teacher = fit_teacher(labeled.features, numbers, len(classes), traffic, ages=ages)
    likeness = sample.likeness * teacher.freshness(1)
    answered = pd.concat([table[traffic], unlearnt.rows.table])
    scores = np.vstack([teacher.left_out[traffic], teacher.scores(unlearnt.features)])
    logits = teacher.inverse_temperature * scores
    reliability = weigh(data, answered, logits, classes, likeness)
    is_doubted = reliability.answers["trust"] < 1
    if not is_doubted.any():
        return labeled, teacher, reliability
    if anchor := likeness * np.mean(~traffic):
        # A teacher learns the mistakes that people share. The first file knows nothing of them.
        first = fit_teacher(labeled.features.take(~traffic), numbers[~traffic], len(classes))
        scores = np.vstack(
            [first.scores(one.features) for one in (labeled.take(traffic), unlearnt)]
        )
        logits = (1 - anchor) * logits + anchor * first.inverse_temperature * scores
        anchored = weigh(data, answered, logits, classes, likeness).answers["trust"]
        answers = reliability.answers.assign(trust=anchored.where(is_doubted, 1))
        reliability = replace(reliability, answers=answers)
    labeled, trust = settled(labeled, reliability)
    numbers = class_numbers(classes, labeled.rows)
    teacher = fit_teacher(labeled.features, numbers, len(classes), traffic, trust, ages)
    return labeled, teacher, reliability


def settled(labeled: Part, reliability: Reliability) -> tuple[Part, Array]:
    """With the likeliest answer to each row from the pool, and the trust in every label."""
    table = labeled.rows.table
    traffic = table["traffic"].to_numpy(bool)
    rows = labeled.rows.assign(label=reliability.settled(table).where(traffic, table["label"]))
    return Part(rows, labeled.features), np.where(traffic, reliability.trust(rows.table), 1)


def weigh(
    data: Data, answered: pd.DataFrame, logits: Array, classes: list[str], likeness: float
) -> Reliability:
    """`logits` have a line for each answered row. A review's label is certain, and stays."""
    is_reviewed = answered["id"].isin(data.reviewed).to_numpy()[:, None]
    certain = _CERTAIN * np.equal.outer(answered["label"].to_numpy(), classes)
    answers = data.answers[
        data.answers["label"].isin(classes) & data.answers["id"].isin(answered["id"])
    ]
    places = pd.Index(answered["id"]).get_indexer(pd.Index(answers["id"]))
    found = weigh_answers(
        answers, np.where(is_reviewed, certain, logits)[places], classes, likeness
    )
    return replace(found, answers=found.answers[~answers["id"].isin(data.reviewed)])


def _blend(
    teacher: Teacher,
    served: Trained,
    labeled: Part,
    validation: Part,
    classes: list[str],
    device: str,
) -> Array:
    """The factors on the teacher's scores and on the model's, from labels that neither learnt."""
    usual = np.array([teacher.inverse_temperature, 0.0])
    if len(validation):
        rows, scores = validation.rows, teacher.scores(validation.features, traffic=False)
        # These speak for the model only as far as traffic is like them.
        say = teacher.freshness(1) / (1 + teacher.shift / _HALVING_SHIFT)
    else:
        fresh = teacher.traffic & ~is_learnt_by(labeled.rows.table, served)
        rows, scores, say = labeled.rows.take(fresh), teacher.left_out[fresh], 1.0
    if not len(rows):
        return usual
    logits = log_probabilities(served.model.predict(rows, device=device), len(classes))
    fitted = fit_blend([scores, logits], class_numbers(classes, rows), usual)
    return np.asarray(usual + say * (fitted - usual))


def _likeness(first: Part, pool: Part) -> float:
    """By how often a row's nearest neighbours are from the other side (Schilling 1986)."""
    if (count := min(len(first), len(pool), _MOST_COMPARED)) < 10:
        return 0.0
    sides = [
        part.features.take(np.argsort(stable_random(part.rows.table["digest"]))[:count])
        for part in (first, pool)
    ]
    similarity = np.block([[one.similarity(other) for other in sides] for one in sides])
    np.fill_diagonal(similarity, -np.inf)
    side = np.arange(2 * count) // count
    mixed = 2 * np.mean(side[np.argsort(-similarity, axis=1)[:, :3]] != side[:, None])
    return float(np.clip((mixed - _APART) / (_ALIKE - _APART), 0, 1))


def stretches(rows: Rows) -> "pd.Series[str]":
    """For each row an id, which neighbouring windows share, since they are nearly the same row."""
    ids = rows.table["id"]
    if rows.kind != "series" or not len(rows):
        return ids
    places = locate(rows)
    stretch = places["start"] // (_WINDOWS_A_STRETCH * rows.table["length"].max())
    return ids.groupby([places["recording"], stretch]).transform("min")


def _probe(pool: Rows, labeled: Rows) -> NDArray[np.bool_]:
    """A tenth of the rows, by a hash."""
    share = min(_PROBE_SHARE, _MOST_PROBED / max(len(pool), 1))
    is_copy = content_keys(pool.table).isin(content_keys(labeled.table)).to_numpy()
    is_drawn = stable_random("probe " + stretches(pool)) < share
    return is_drawn & ~overlapping(pool, labeled) & ~is_copy


def _some_of_each_class(rows: Rows, most: int) -> Rows:
    """At most so many rows, in their order. The largest classes give up rows first."""
    if len(rows) <= most:
        return rows
    ranks = pd.Series(stable_random(rows.table["digest"])).groupby(rows.table["label"]).rank()
    return rows.take(np.sort(np.argsort(ranks.to_numpy(), kind="stable")[:most]))


def _class_names(labeled: Rows, classes: list[str]) -> Rows:
    if labeled.kind != "text" or len(labeled) + len(classes) > _MOST_WITH_NAMES:
        return labeled.take([])
    names = pd.Series(classes, dtype="str")
    texts = names.str.replace(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", regex=True)
    table = pd.DataFrame({"id": "", "digest": "", "text": texts, "label": names, "traffic": False})
    return Rows("text", table)
