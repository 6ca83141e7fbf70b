"""The built-in model reads several steps of a series, or lines of an image, at once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.datasets.content import make_rows
from deepstate.models.encoders import Encoder, fit_encoder
from deepstate.models.exporting import export_model
from deepstate.models.model import Model
from deepstate.models.opening import load_classifier, to_retrain
from deepstate.models.options import ModelOptions
from tests.support.training import labeled_set

VALUES = np.random.default_rng(0).normal(size=(6, 50, 2)).astype(np.float32)


@given(st.lists(st.integers(1, 50), min_size=6, max_size=6))
def test_frames_keep_every_step_in_order_and_pad_behind(lengths):
    rows = make_rows("series", VALUES, length=lengths)
    framed = fit_encoder(rows, ModelOptions())
    plain = Encoder(framed.recipe | {"frame": 1})(rows)
    steps = framed(rows).reshape(6, -1, 2)
    assert (steps[:, : plain.shape[1]] == plain).all() and not steps[:, plain.shape[1] :].any()


@pytest.mark.parametrize(
    ("kind", "shape", "read"),
    [
        ("series", (80, 1), (8, 10)),
        ("series", (12, 3), (12, 3)),
        ("series", (5000, 32), (1250, 128)),
        ("image", (28, 28), (10, 84)),
        ("image", (32, 32, 3), (32, 96)),
    ],
)
def test_about_eight_frames_unless_they_would_be_too_wide(kind, shape, read):
    rows = make_rows(kind, np.ones((2, *shape), np.float32))
    assert fit_encoder(rows, ModelOptions())(rows).shape[1:] == read


def test_an_earlier_model_moves_to_frames_once_and_is_exported_with_them(tmp_path):
    rows = make_rows("series", VALUES, length=[50, 49, 47, 30, 9, 1], label=["a", "b"] * 3)
    old, options = Model(None, Encoder({"kind": "series"}), ["a", "b"]), ModelOptions(units=4)
    training_set = labeled_set(rows, old.classes, rows.take([]))
    assert to_retrain(old, training_set, ModelOptions(path="mine.keras"), 0) is old
    to_retrain(old, training_set, options, 0).save(tmp_path / "stored")
    model = load_classifier(tmp_path / "stored")
    assert to_retrain(model, training_set, options, 0) is model
    assert model.trace(rows).lengths.tolist() == [13, 13, 12, 8, 3, 1]
    np.testing.assert_allclose(model.predict(rows.take([4])), model.predict(rows)[[4]], atol=1e-5)
    export_model(model, tmp_path / "export", "onnx", rows)
