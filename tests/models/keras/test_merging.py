"""Renaming and merging classes, for every form of output."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers

from deepstate.datasets.content import make_rows
from deepstate.models.encoders import Encoder
from deepstate.models.keras.copying import with_more_classes
from deepstate.models.keras.tracing.tracer import output_form
from deepstate.models.model import Model
from deepstate.models.opening import adopt, load_classifier

pytestmark = pytest.mark.usefixtures("uncompiled")

ROWS = make_rows("image", np.random.default_rng(0).normal(size=(40, 1, 3)).astype("f"))
AS_IT_IS = Encoder({"kind": "image", "shape": None, "scale": 1, "offset": 0})
HEADS = {
    "softmax": lambda: [layers.GRU(4), layers.Dense(4, "softmax")],
    "logits": lambda: [layers.GRU(4), layers.Dense(4)],
    "log softmax": lambda: [layers.GRU(4), layers.Dense(4), layers.Activation("log_softmax")],
    "sigmoids": lambda: [layers.GRU(4), layers.Dense(4, "sigmoid")],
    "one step": lambda: [
        layers.GRU(4, return_sequences=True),
        layers.TimeDistributed(layers.Dense(4, "softmax")),
    ],
}


def classifier_of(parts, loss, classes, lively):
    model = lively(keras.Sequential([keras.Input((1, 3)), *parts]))
    model.compile(loss=loss)
    return Model(adopt(model), AS_IT_IS, list(classes))


@pytest.mark.parametrize("head", HEADS)
def test_a_merged_class_has_the_sum_and_the_head_still_grows(head, lively, tmp_path):
    old = classifier_of(HEADS[head](), "categorical_crossentropy", "abcd", lively)
    a, b, c, d = old.predict(ROWS).T
    old.renamed({"b": "x", "d": "x", "a": "A"}).save(tmp_path)
    new, form = load_classifier(tmp_path), output_form(old.backend.model)
    assert new.classes == ["A", "x", "c"]
    assert output_form(new.backend.model) == form
    expected = np.c_[a, np.minimum(b + d, 1), c]
    np.testing.assert_allclose(new.trace(ROWS).probabilities, expected, atol=1e-5)

    again = new.renamed({"c": "A"})
    expected = np.minimum(np.c_[a + c, b + d], 1)
    grown = replace(
        again,
        backend=adopt(with_more_classes(again.backend.model, 3, form)),
        classes=["A", "x", "y"],
    )
    found = grown.predict(ROWS)
    rest = 1 if form == "sigmoids" else 1 - found[:, 2:]
    np.testing.assert_allclose(found[:, :2] / rest, expected, atol=1e-5)


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_the_two_classes_of_a_single_unit(activation, lively):
    head = [layers.GRU(4), layers.Dense(1, activation)]
    old = classifier_of(head, "binary_crossentropy", "ab", lively)
    swapped = old.renamed({"a": "b", "b": "a", "unknown": "a"})
    assert (swapped.classes, swapped.backend.model) == (["b", "a"], old.backend.model)
    one = old.renamed({"a": "b"})
    np.testing.assert_allclose(one.predict(ROWS), np.ones((40, 1)), atol=1e-5)
    grown = with_more_classes(one.backend.model, 2, output_form(one.backend.model))
    new = replace(one, backend=adopt(grown), classes=["b", "c"]).predict(ROWS)[:, 1]
    assert 0 < new.min() <= new.max() < 0.5
