"""The teacher's view of a round in which a row has any number of classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from deepstate.curation.data import Data, Trained
from deepstate.curation.labelers import Reliability
from deepstate.curation.measure import fit_logistic, logit
from deepstate.curation.multi_label.teacher import MultiLabelTeacher, fit_teacher
from deepstate.curation.options import LoopSettings
from deepstate.curation.view import (
    Guess,
    Part,
    Sample,
    TeacherView,
    is_learnt_by,
    label_ages,
    sample_of,
    settled,
    viewed,
    weigh,
)
from deepstate.datasets.rows import Rows

Array = NDArray[Any]

# A constant, and the factors on the teacher's logits and on the model's.
_BLEND, _BLEND_SPREAD = np.array([0.0, 1.0, 0.0]), np.array([0.1, 0.1, 0.1])
_OTHER, _NEVER = "another label", -12


@dataclass(frozen=True)
class MultiLabelView(TeacherView):
    """The probabilities are each class's own, by `by_class`, whose process is the `teacher`."""

    by_class: MultiLabelTeacher


def view_of(served: Trained, data: Data, settings: LoopSettings) -> MultiLabelView:
    sample = sample_of(served, data, settings, few_labels=np.inf)
    teacher = teach(sample.labeled, data, sample.classes)
    reliability = _weigh(teacher, sample, data)
    if (reliability.answers["trust"] < 1).any():
        labeled, trust = settled(sample.labeled, reliability)
        sample = replace(sample, labeled=labeled)
        teacher = teach(labeled, data, sample.classes, trust)
    guess = None if settings.teacher.function else _guess(teacher, served, sample, data, settings)
    view = viewed(sample, teacher.process, guess, reliability, data, settings)
    return MultiLabelView(**vars(view), by_class=teacher)


def teach(
    labeled: Part, data: Data, classes: list[str], trust: Array | None = None
) -> MultiLabelTeacher:
    table = labeled.rows.table
    is_name, traffic = (table["digest"] == "").to_numpy(), table["traffic"].to_numpy(bool)
    marks = data.task.marks(table["label"], classes)
    is_known = marks | is_name[:, None] | ~data.is_unknown(table["id"], traffic, classes)
    ages = label_ages(table, data)
    return fit_teacher(labeled.features, marks, is_known, is_name, traffic, ages, trust)


def _weigh(teacher: MultiLabelTeacher, sample: Sample, data: Data) -> Reliability:
    """Each label that somebody gave counts as a class, and all other labels as one more."""
    unlearnt, traffic = sample.unlearnt, teacher.process.traffic
    answered = pd.concat([sample.labeled.rows.table[traffic], unlearnt.rows.table])
    chances = np.vstack([teacher.out_of_fold()[traffic], teacher.probabilities(unlearnt.features)])
    labels = sorted({*answered["label"].dropna(), *data.answers["label"]})
    marks = data.task.marks(labels, sample.classes)
    # Nobody is held to a class that came after their answer.
    is_known = ~data.is_unknown(answered["id"], [True] * len(answered), sample.classes)
    logits = np.where(is_known, logit(chances), _NEVER)
    logs = logits @ marks.T + log_expit(-logits).sum(axis=1, keepdims=True)
    others = np.log((1 - np.exp(logs).sum(axis=1, keepdims=True)).clip(1e-6))
    return weigh(data, answered, np.hstack([logs, others]), [*labels, _OTHER], sample.likeness)


def _guess(
    teacher: MultiLabelTeacher, served: Trained, sample: Sample, data: Data, settings: LoopSettings
) -> Guess:
    """With the model's answers, as far as labels that neither learnt speak for it."""
    rows, model = sample.validation.rows, served.model
    chances = teacher.probabilities(sample.validation.features, traffic=False)
    if is_traffic := not len(rows):
        fresh = teacher.process.traffic & ~is_learnt_by(sample.labeled.rows.table, served)
        rows, chances = sample.labeled.rows.take(fresh), teacher.out_of_fold()[fresh]
    count = len(model.classes)

    def inputs(own: Array, rows: Rows) -> Array:
        theirs = logit(model.predict(rows, device=settings.device))
        return np.stack([np.ones(theirs.shape), logit(own[:, :count]), theirs], axis=-1)

    known = ~data.is_unknown(rows.table["id"], np.full(len(rows), is_traffic), model.classes)
    marks = data.task.marks(rows.table["label"], model.classes)
    factors = fit_logistic(inputs(chances, rows)[known], marks[known], _BLEND, _BLEND_SPREAD)

    def guess(part: Part) -> tuple[Array, Array]:
        alone = teacher.probabilities(part.features)
        if factors[2] <= 0:
            return alone, alone
        return alone, np.hstack([expit(inputs(alone, part.rows) @ factors), alone[:, count:]])

    return guess
