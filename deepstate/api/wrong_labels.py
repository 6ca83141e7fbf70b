"""`deepstate.audit_labels`: wrong labels from any classifier's probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from deepstate.curation.insights.wrong_labels import table
from deepstate.errors import InputError, some
from deepstate.models.opening import adopt


def audit_labels(
    model: Any, inputs: Any, labels: Any, *, classes: Sequence[Any] | None = None
) -> pd.DataFrame:
    """The labels that are likely wrong, likeliest first.

    The model must not have trained on these labels: it would agree with their mistakes.

    Args:
        model: a Keras, PyTorch or ONNX model, an object with `predict_proba`, or a function from
            `inputs` to probabilities. None says that `inputs` are the probabilities.
        inputs: the rows, as the model takes them.
        labels: a class for each row: its number, or with `classes` its name.
        classes: the class names in the order of the model's output; by default its `classes_`.

    Returns:
        A table with `id` (the row's position), `label`, `suggested`, `score` (from 0 to 1; higher
        is likelier wrong) and `reason`. Rows whose label is their likeliest class are left out.
    """
    probabilities, given = adopt(model).predict(inputs), np.asarray(labels, object)
    rows, count = probabilities.shape
    names = list(getattr(model, "classes_", range(count)) if classes is None else classes)
    if len(names) != count or len(set(names)) != count:
        raise InputError(f"The model has {count} classes. Give as many different `classes`.")
    if given.shape != (rows,):
        raise InputError(
            f"The labels have shape {given.shape}. Give one for each of {rows:,} rows."
        )
    numbers = pd.Index(names, dtype=object).get_indexer(pd.Index(given, dtype=object))
    if unknown := list(dict.fromkeys(map(repr, given[numbers < 0]))):
        raise InputError(
            f"These labels are not among the classes ({some(names, 5)}): {some(unknown, 5)}. "
            "Name the model's classes, in its order, with `classes`."
        )
    found = table(probabilities, numbers, names, range(rows), {})
    return found.drop(columns="conflict").infer_objects()
