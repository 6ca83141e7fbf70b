"""The teacher's view of a round: what it has learnt, and what it makes of the pool."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from deepstate._plugins import load_object
from deepstate.curation.data import Data
from deepstate.curation.features.space import Features, content_of, features_of
from deepstate.curation.metrics import check_metric, emphasis
from deepstate.curation.options import LoopSettings
from deepstate.curation.teacher import MOST_ROWS, Teacher, fit_blend, fit_teacher
from deepstate.datasets.rows import Rows, concat
from deepstate.errors import InputError
from deepstate.models.checks import class_numbers
from deepstate.models.protocol import Model
from deepstate.selection.options import budget_count

Array = NDArray[Any]

_MOST_HELD_OUT = 2000
_FEW_LABELS = 3
_PROBE_SHARE, _MOST_PROBED = 0.1, 1500
# The teacher's shift at which the validation rows count half in saying how good the model is.
_HALVING_SHIFT = 0.1


@dataclass(frozen=True)
class Study:
    """Attributes:
    classes: the model's, then those that only the labels have.
    labeled: the rows that `teacher` learnt from, in the order of its features.
    rows: the numbers of the pool rows that it looked at: a sample of the unlabeled ones, and
        all that are held out. `features`, `alone` and `probabilities` have a line for each.
    alone: (rows, classes), the teacher's own probabilities.
    probabilities: the same, blended with the model's as far as the model has earned it.
    is_probe: (rows,), true for the unlabeled ones that training leaves out, to judge by.
    validation: labeled rows that it did not learn from. `checked` has its probabilities for them.
    emphasis: (classes,), how much a row of each class counts toward the metric.
    """

    classes: list[str]
    labeled: Rows
    teacher: Teacher
    rows: NDArray[np.intp]
    features: Features
    alone: Array
    probabilities: Array
    is_probe: NDArray[np.bool_]
    validation: Rows
    checked: Array
    emphasis: Array


def studied_rows(data: Data, settings: LoopSettings) -> tuple[Rows, Rows, NDArray[np.intp]]:
    """The labeled rows to learn from, the validation rows, and the numbers of pool rows to guess.

    Where there are too many, a hash chooses, so that each round finds most features cached.
    """
    bought = _some_of_each_class(data.rows(data.bought), MOST_ROWS * 4 // 5)
    train = _some_of_each_class(data.split("train"), MOST_ROWS - len(bought))
    labeled = concat([train.assign(traffic=False), bought.assign(traffic=True)])
    unlabeled = data.answers.isna() & ~data.pool.ids.isin(list(data.erased)) & ~data.is_held
    sample = np.argsort(luck(data.pool.ids) + ~unlabeled.to_numpy(), kind="stable")
    budget = budget_count(settings.select.budget, int(unlabeled.sum()))
    count = min(max(settings.teacher.pool_rows, 2 * budget), unlabeled.sum())
    rows = np.union1d(sample[:count], np.flatnonzero(data.is_held))
    return labeled, _some_of_each_class(data.split("validation"), _MOST_HELD_OUT), rows


def study(model: Model, data: Data, settings: LoopSettings) -> Study:
    check_metric(settings.metric, data.classes)
    labeled, validation, rows = studied_rows(data, settings)
    taught = set(labeled.table["label"])
    classes = model.classes + [c for c in data.classes if c in taught and c not in model.classes]
    validation = validation.take(validation.table["label"].isin(classes))
    pool, names = data.rows(rows), _class_names(labeled, classes)
    labeled = concat([labeled, names])
    everything = features_of(concat([labeled, validation, pool]), data.vectors())
    known, checked, unknown = map(
        everything.take,
        np.split(np.arange(len(everything)), np.cumsum([len(labeled), len(validation)])),
    )
    traffic, numbers = labeled.table["traffic"].to_numpy(bool), class_numbers(classes, labeled)
    teacher = fit_teacher(known, numbers, len(classes), traffic)
    scores, on_validation = teacher.scores(unknown), teacher.scores(checked, traffic=False)
    alone = probabilities = softmax(teacher.sharpness * scores, axis=1)
    if function := settings.teacher.function:
        people = labeled.take(np.arange(len(labeled) - len(names)))
        alone = probabilities = _their_guesses(function, people, pool, classes)
    elif len(validation):

        def odds(rows: Rows) -> Array:
            return log_odds(model.predict(rows, device=settings.device), len(classes))

        labels, usual = class_numbers(classes, validation), np.array([teacher.sharpness, 0.0])
        fitted = fit_blend([on_validation, odds(validation)], labels, usual)
        # The validation rows vouch for the model only as far as traffic is like them.
        blend = usual + (fitted - usual) / (1 + teacher.shift / _HALVING_SHIFT)
        probabilities = softmax(blend[0] * scores + blend[1] * odds(pool), axis=1)

    chance = luck("probe " + data.pool.ids.iloc[rows])
    is_probe = (chance < min(_PROBE_SHARE, _MOST_PROBED / max(len(rows), 1))) & ~data.is_held[rows]
    shares = (probabilities.sum(axis=0) + 1e-3) / (len(rows) + 1e-3 * len(classes))
    return Study(
        *(classes, labeled, teacher, rows, unknown, alone, probabilities),
        is_probe=is_probe & (settings.gate.evidence == "traffic"),
        validation=validation,
        checked=softmax(teacher.sharpness * on_validation, axis=1),
        emphasis=emphasis(shares, classes, settings.metric),
    )


def luck(ids: "pd.Series[str]") -> NDArray[np.float64]:
    """For each id, a number from 0 to 1 that looks random and is the same in every round."""
    return np.asarray(pd.util.hash_array(ids.to_numpy(object), categorize=False) / 2.0**64)


def _some_of_each_class(rows: Rows, most: int) -> Rows:
    """At most so many rows, in their order. The largest classes give up rows first."""
    if len(rows) <= most:
        return rows
    ranks = pd.Series(luck(rows.table["digest"])).groupby(rows.table["label"]).rank()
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


def log_odds(probabilities: Array, classes: int) -> Array:
    """A class that the model lacks gets the odds that the model expects of the true one."""
    logs = np.log(probabilities + 1e-3)
    expected = (probabilities * logs).sum(axis=1, keepdims=True)
    return np.hstack([logs, np.repeat(expected, classes - logs.shape[1], axis=1)])


def _their_guesses(reference: str, labeled: Rows, rows: Rows, classes: list[str]) -> Array:
    function, labels = load_object(reference), labeled.table["label"].tolist()
    try:
        given = function(content_of(labeled), labels, content_of(rows), list(classes))
        guesses = np.asarray(given, np.float32)
    except Exception as error:
        raise InputError(
            f"teacher.function ({reference}) failed: {type(error).__name__}: {error}. It is "
            "called as f(labeled, labels, rows, classes)."
        ) from error
    fits = guesses.shape == (len(rows), len(classes))
    if not (fits and (guesses >= 0).all() and np.allclose(guesses.sum(axis=1), 1, atol=1e-3)):
        raise InputError(
            f"teacher.function ({reference}) must give probabilities that sum to 1, of shape "
            f"{len(rows), len(classes)}. It gave an array of {guesses.shape}."
        )
    return guesses
