"""The teacher's view of a round in which a row has any number of classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from deepstate.curation.data import Data, Trained
from deepstate.curation.labelers import weigh_answers
from deepstate.curation.measure import fit_logistic, logit
from deepstate.curation.multi_label.teacher import MultiLabelTeacher, fit_teacher
from deepstate.curation.options import LoopSettings
from deepstate.curation.view import (
    Part,
    Sample,
    TeacherView,
    is_learnt_by,
    label_ages,
    sample_of,
    viewed,
)

Array = NDArray[Any]

# A constant, and the factors on the teacher's logits and on the model's.
_BLEND, _BLEND_SPREAD = np.array([0.0, 1.0, 0.0]), np.array([0.1, 0.1, 0.1])


@dataclass(frozen=True)
class MultiLabelView(TeacherView):
    """The probabilities are each class's own, by `by_class`, whose process is the `teacher`."""

    by_class: MultiLabelTeacher


def view_of(served: Trained, data: Data, settings: LoopSettings) -> MultiLabelView:
    sample = sample_of(served, data, settings, few_labels=np.inf)
    teacher = teach(sample.labeled, data, sample.classes)
    alone = teacher.probabilities(sample.pool.features)
    blended = _blended(alone, teacher, served, sample, data, settings.device)
    # The votes are settled already, and nobody's accuracy is estimated.
    reliability = weigh_answers(data.answers[:0], alone[:0], sample.classes, sample.likeness)
    view = viewed(sample, teacher.process, alone, blended, reliability, data, settings)
    return MultiLabelView(**vars(view), by_class=teacher)


def teach(labeled: Part, data: Data, classes: list[str]) -> MultiLabelTeacher:
    table = labeled.rows.table
    is_name, traffic = (table["digest"] == "").to_numpy(), table["traffic"].to_numpy(bool)
    marks = data.task.marks(table["label"], classes)
    is_known = marks | is_name[:, None] | ~data.is_unknown(table["id"], traffic, classes)
    return fit_teacher(labeled.features, marks, is_known, is_name, traffic, label_ages(table, data))


def _blended(
    alone: Array,
    teacher: MultiLabelTeacher,
    served: Trained,
    sample: Sample,
    data: Data,
    device: str,
) -> Array:
    """With the model's answers, as far as labels that neither learnt speak for it."""
    rows, model = sample.validation.rows, served.model
    chances = teacher.probabilities(sample.validation.features, traffic=False)
    if is_traffic := not len(rows):
        fresh = teacher.process.traffic & ~is_learnt_by(sample.labeled.rows.table, served)
        rows, chances = sample.labeled.rows.take(fresh), teacher.out_of_fold()[fresh]
    if not len(rows):
        return alone
    count = len(model.classes)

    def inputs(own: Array, theirs: Array) -> Array:
        return np.stack([np.ones(theirs.shape), logit(own[:, :count]), logit(theirs)], axis=-1)

    known = ~data.is_unknown(rows.table["id"], np.full(len(rows), is_traffic), model.classes)
    marks = data.task.marks(rows.table["label"], model.classes)
    both = inputs(chances, model.predict(rows, device=device))
    factors = fit_logistic(both[known], marks[known], _BLEND, _BLEND_SPREAD)
    if factors[2] <= 0:
        return alone
    blended = expit(inputs(alone, model.predict(sample.pool.rows, device=device)) @ factors)
    return np.hstack([blended, alone[:, count:]])
