"""A teacher for `deepstate.select`, which has a model's bare inputs and no rows of ours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from deepstate.curation.features.space import features_of, featurizer, reference_rows
from deepstate.curation.options import TeacherOptions
from deepstate.curation.teacher import MOST_ROWS, fit_blend, fit_teacher
from deepstate.curation.view import log_probabilities
from deepstate.datasets.content import make_rows
from deepstate.datasets.rows import Rows, concat
from deepstate.models.inputs import Inputs
from deepstate.selection.request import Advice, Candidates

Array = NDArray[Any]

# Token ids are spelled as letters of this block and those after it, which have no case.
_FIRST_LETTER, _LETTERS = 0x20000, 0x20000


def advise(
    pool: Inputs,
    candidates: Candidates,
    known: Inputs,
    labels: Array,
    probabilities: Array,
    seed: int,
) -> Advice:
    """`probabilities` are the model's on the `known` rows. Nothing is downloaded."""
    rng, classes = np.random.default_rng(seed), probabilities.shape[1]
    taught = np.sort(rng.permutation(len(known))[:MOST_ROWS])
    rows = np.sort(rng.permutation(len(pool))[: TeacherOptions().pool_rows])
    labeled = _as_rows(known, taught)
    features = features_of(
        concat([labeled, _as_rows(pool, rows)]), featurizer(reference_rows(labeled), seed)
    )
    unknown = features.take(slice(len(taught), None))
    teacher = fit_teacher(features.take(slice(len(taught))), labels[taught], classes)
    own = [teacher.left_out, log_probabilities(probabilities[taught], classes)]
    blend = fit_blend(own, labels[taught], np.array([teacher.inverse_temperature, 0.0]))
    logits = log_probabilities(candidates.take(rows).probabilities, classes)
    guesses = softmax(blend[0] * teacher.scores(unknown) + blend[1] * logits, axis=1)
    return Advice(
        rows, guesses, np.ones(classes), lambda few: teacher.covariance(unknown.take(few))
    )


def _as_rows(inputs: Inputs, rows: Array) -> Rows:
    values = max(inputs.batch(rows), key=np.size)
    if values.dtype == object:
        return make_rows("text", [" ".join(map(str, np.ravel(text))) for text in values])
    if inputs.tokens and values.ndim == 2:
        ids = (row[row != inputs.padding_id].astype(int) % _LETTERS for row in values)
        # Twice each, so that one word is already an n-gram.
        return make_rows("text", ["".join(2 * chr(_FIRST_LETTER + n) for n in row) for row in ids])
    if values.ndim > 3:
        return make_rows("image", values.reshape(*values.shape[:3], -1))
    return make_rows(
        "series", values.reshape(len(values), np.prod(values.shape[1:2], dtype=int), -1)
    )
