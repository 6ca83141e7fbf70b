"""The teacher's view of a round: what it has learnt, and makes of the pool and the people."""

from dataclasses import dataclass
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
from deepstate.curation.teacher import MOST_ROWS, Teacher, fit_blend, fit_teacher
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.windows import locate, overlapping
from deepstate.models.checks import class_numbers
from deepstate.selection.options import budget_count

Array = NDArray[Any]

_MOST_CHECKED = 2000
_FEW_LABELS = 3
# The logit of a label that a review has settled.
_CERTAIN = 30
_PROBE_SHARE, _MOST_PROBED = 0.1, 1500
_WINDOWS_A_STRETCH = 4
# The teacher's shift at which the validation rows count half in saying how good the model is.
_HALVING_SHIFT = 0.1
# The share of neighbours from the other side, doubled, at which two sets are apart, and alike.
_APART, _ALIKE = 0.6, 0.9


@dataclass(frozen=True)
class Part:
    """Some rows, and the teacher's features of them."""

    rows: Rows
    features: Features

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Any) -> "Part":
        return Part(self.rows.take(places), self.features.take(np.asarray(places)))


@dataclass(frozen=True)
class TeacherView:
    """Attributes:
    classes: the model's, then those that only the labels have.
    labeled: what `teacher` learnt from. Its column `traffic` marks the rows from the pool.
    validation, test: labeled rows of the first file that it did not learn from.
    pool: a sample of the unlabeled rows, and all that are held out. `numbers` are theirs in the
        whole pool, and the next three arrays have a line for each.
    alone: (rows, classes), the teacher's own probabilities.
    probabilities: the same, blended with the model's as far as the model has earned it.
    is_probe: (rows,), true for the unlabeled ones that training leaves out, to judge by.
    class_weights: (classes,), how much a row of each class counts toward the metric.
    likeness: from 0 to 1, how far traffic looks like the first file.
    """

    classes: list[str]
    teacher: Teacher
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
    reliability: Reliability


def viewed_rows(data: Data, settings: LoopSettings) -> tuple[list[Rows], NDArray[np.intp]]:
    """The labeled, validation, test and pool rows that the teacher looks at; the last's numbers.

    Where there are too many, a hash chooses, so that each round finds most features cached.
    """
    bought = _some_of_each_class(data.rows(data.trainable), MOST_ROWS * 4 // 5)
    train = _some_of_each_class(data.split("train"), MOST_ROWS - len(bought))
    labeled = concat([train.assign(traffic=False), bought.assign(traffic=True)])
    checked = [
        _some_of_each_class(data.split(name), _MOST_CHECKED) for name in ("validation", "test")
    ]
    is_open = data.pool_labels.isna() & ~data.pool.ids.isin(list(data.erased)) & ~data.is_held_out
    sample = np.argsort(stable_random(data.pool.ids) + ~is_open.to_numpy(), kind="stable")
    budget = budget_count(settings.select.budget, int(is_open.sum()))
    count = min(max(settings.teacher.pool_rows, 2 * budget), is_open.sum())
    numbers = np.union1d(sample[:count], np.flatnonzero(data.is_held_out))
    return [labeled, *checked, data.rows(numbers)], numbers


def view_of(served: Trained, data: Data, settings: LoopSettings) -> TeacherView:
    check_metric(settings.metric, data.classes)
    (people, checked, tested, unlabeled), numbers = viewed_rows(data, settings)
    # A class joins the model's head with its first label, and not before.
    taught = set(people.table["label"]) - set(served.model.classes)
    classes = served.model.classes + [name for name in data.classes if name in taught]
    labeled, validation, test, pool = _with_features(
        data,
        concat([people, _class_names(people, classes)]),
        checked.take(checked.table["label"].isin(classes)),
        tested,
        unlabeled,
    )
    likeness = _likeness(labeled, pool)
    held_out = pool.take(unlabeled.table["label"].notna())
    labeled, teacher, reliability = _teach(labeled, held_out, data, classes, likeness)
    if function := settings.teacher.function:
        alone = probabilities = data.cache.probabilities(function, people, unlabeled, classes)
    else:
        scores = teacher.scores(pool.features)
        alone = probabilities = softmax(teacher.inverse_temperature * scores, axis=1)
        blend = _blend(teacher, served, labeled, validation, classes, settings.device)
        if blend[1]:
            logits = log_probabilities(
                served.model.predict(unlabeled, device=settings.device), len(classes)
            )
            probabilities = softmax(blend[0] * scores + blend[1] * logits, axis=1)
    shares = (probabilities.sum(axis=0) + 1e-3) / (len(pool) + 1e-3 * len(classes))
    return TeacherView(
        classes=classes,
        teacher=teacher,
        labeled=labeled,
        validation=validation,
        test=test,
        pool=pool,
        numbers=numbers,
        alone=alone,
        probabilities=probabilities,
        is_probe=_probe(unlabeled, people) & ~data.is_held_out[numbers],
        class_weights=class_weights(shares, classes, settings.metric),
        likeness=likeness,
        reliability=reliability,
    )


def is_learnt_by(table: pd.DataFrame, trained: Trained) -> NDArray[np.bool_]:
    """Whether the model learnt each row, under the label that it has now."""
    return (table["digest"].map(trained.labels.get) == table["label"]).to_numpy(bool)


def log_probabilities(probabilities: Array, classes: int) -> Array:
    """A class that the model lacks gets what the model expects of the true one."""
    logs = np.log(probabilities + 1e-3)
    expected = (probabilities * logs).sum(axis=1, keepdims=True)
    return np.hstack([logs, np.repeat(expected, classes - logs.shape[1], axis=1)])


def _with_features(data: Data, *sets: Rows) -> list[Part]:
    features = features_of(concat(sets), data.vectors())
    places = np.split(np.arange(len(features)), np.cumsum([len(rows) for rows in sets[:-1]]))
    return [Part(rows, features.take(own)) for rows, own in zip(sets, places, strict=True)]


def _teach(
    labeled: Part, held_out: Part, data: Data, classes: list[str], likeness: float
) -> tuple[Part, Teacher, Reliability]:
    """Fit the teacher, weigh the answers by it, and fit it again where some are in doubt.

    In the labeled rows that come back, a disputed row has its likeliest answer.
    """
    table = labeled.rows.table
    traffic = table["traffic"].to_numpy(bool)
    numbers = class_numbers(classes, labeled.rows)
    teacher = fit_teacher(labeled.features, numbers, len(classes), traffic)
    answered = pd.concat([table[traffic], held_out.rows.table])
    logits = np.vstack([teacher.left_out[traffic], teacher.scores(held_out.features)])
    logits *= teacher.inverse_temperature
    is_reviewed = answered["id"].isin(data.reviewed).to_numpy()
    logits[is_reviewed] = _CERTAIN * np.equal.outer(
        answered["label"][is_reviewed].to_numpy(), classes
    )

    answers = data.answers[data.answers["label"].isin(classes)]
    places = pd.Index(answered["id"]).get_indexer(pd.Index(answers["id"]))
    weighed = weigh_answers(answers[places >= 0], logits[places[places >= 0]], classes, likeness)
    open_answers = weighed.answers[~weighed.answers["id"].isin(data.reviewed)]
    reliability = Reliability(weighed.people, open_answers)
    if (open_answers["trust"] < 1).any():
        rows = labeled.rows.assign(label=reliability.settled(table).where(traffic, table["label"]))
        trust = np.where(traffic, reliability.trust(rows.table), 1)
        labeled, numbers = Part(rows, labeled.features), class_numbers(classes, rows)
        teacher = fit_teacher(labeled.features, numbers, len(classes), traffic, trust)
    return labeled, teacher, reliability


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
        say = 1 / (1 + teacher.shift / _HALVING_SHIFT)
    else:
        fresh = teacher.traffic & ~is_learnt_by(labeled.rows.table, served)
        rows, scores, say = labeled.rows.take(fresh), teacher.left_out[fresh], 1.0
    if not len(rows):
        return usual
    logits = log_probabilities(served.model.predict(rows, device=device), len(classes))
    fitted = fit_blend([scores, logits], class_numbers(classes, rows), usual)
    return np.asarray(usual + say * (fitted - usual))


def _likeness(labeled: Part, pool: Part) -> float:
    """By how often a row's nearest neighbours are from the other side (Schilling 1986)."""
    table = labeled.rows.table
    first = labeled.take(~table["traffic"].to_numpy(bool) & (table["digest"] != "").to_numpy())
    if (count := min(len(first), len(pool), 500)) < 10:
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


def _probe(pool: Rows, labeled: Rows) -> NDArray[np.bool_]:
    """A tenth of the rows, by a hash. Windows go in stretches, as their neighbours go with them."""
    keys = pool.table["id"]
    if pool.kind == "series" and len(pool):
        places = locate(pool)
        stretch = places["start"] // (_WINDOWS_A_STRETCH * pool.table["length"].max())
        keys = keys.groupby([places["recording"], stretch]).transform("min")
    share = min(_PROBE_SHARE, _MOST_PROBED / max(len(pool), 1))
    return (stable_random("probe " + keys) < share) & ~overlapping(pool, labeled)


def _some_of_each_class(rows: Rows, most: int) -> Rows:
    """At most so many rows, in their order. The largest classes give up rows first."""
    if len(rows) <= most:
        return rows
    ranks = pd.Series(stable_random(rows.table["digest"])).groupby(rows.table["label"]).rank()
    return rows.take(np.sort(np.argsort(ranks.to_numpy(), kind="stable")[:most]))


def _class_names(labeled: Rows, classes: list[str]) -> Rows:
    """For text, the name of a class with few labels stands in for one more row of it."""
    counts = labeled.table["label"].value_counts()
    names = pd.Series([c for c in classes if counts.get(c, 0) < _FEW_LABELS], dtype="str")
    if labeled.kind != "text":
        return labeled.take([])
    texts = names.str.replace(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", regex=True)
    table = pd.DataFrame({"id": "", "digest": "", "text": texts, "label": names, "traffic": False})
    return Rows("text", table)
