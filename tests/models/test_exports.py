"""What `export` writes opens again."""

import json
import runpy
import sys
from contextlib import ExitStack
from types import ModuleType

import keras
import numpy as np
import pytest

import deepstate
from deepstate._plugins import importable, load_object
from deepstate.datasets.content import make_rows
from deepstate.datasets.schema import describe
from deepstate.errors import InputError
from deepstate.models.encoders import Encoder
from deepstate.models.exporting import export_model
from deepstate.models.exports import read_export, take_over
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.model import Model
from deepstate.models.opening import adopt, open_classifier
from deepstate.models.options import ModelOptions

CLASSES = ["up", "down", "flat"]
SIDES = {"padding": "post", "truncating": "post", "steps": 3}
VALUES = np.random.default_rng(0).normal(size=(6, 3, 2)).astype(np.float32)
TEXTS = ["Rises fast", "falls", "rises, then falls again"] * 2
SERIES = {"kind": "series", "shape": None, "scale": [2, 3], "offset": [0, 1], "fill": 0.0}
WORDS = {"kind": "text", "split": "words", "ids": {"rises": 2, "falls": 3}, "unknown": 1}
KINDS = {
    "text": (TEXTS, WORDS | SIDES),
    "series": (VALUES, SERIES | SIDES | {"protect": True}),
    "image": (VALUES, {"kind": "image", "shape": [3, 2], "scale": 0.3, "offset": -1}),
}
OWN_CODE = """
import keras

class Halve(keras.Layer):
    def call(self, x):
        return x / 2

def flip(rows):
    return rows[:, ::-1]
"""


def exported(kind, folder):
    given, recipe = KINDS[kind]
    shape = {"input_shape": (3,), "vocabulary_size": 4} if kind == "text" else {}
    model = build_model(**{"input_shape": (3, 2)} | shape, classes=3, units=2)
    classifier = Model(adopt(model), Encoder(recipe), CLASSES)
    rows = make_rows(kind, given, label=CLASSES[:2] * 3)
    export_model(classifier, folder, None, rows)
    return given, rows, classifier.predict(rows)


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_opens_with_its_classes_and_preprocessing(kind, tmp_path):
    given, rows, expected = exported(kind, tmp_path)
    model = deepstate.load_model(tmp_path)
    assert model.classes == CLASSES
    inputs = given if kind == "text" else model.preprocess(given)
    np.testing.assert_array_equal(deepstate.trace(model, inputs).probabilities, expected)
    again = open_classifier(ModelOptions(path=str(tmp_path / "model.keras")), describe(rows), rows)
    assert again.classes == CLASSES
    np.testing.assert_array_equal(again.predict(rows), expected)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.gru, self.logits = keras.layers.GRU(2), keras.layers.Dense(3)

    def call(self, x):
        return self.logits(self.gru(x))


def with_its_state_first():
    x = keras.Input((3, 2))
    state = keras.layers.GRU(3)(x)
    return keras.Model(x, [state, keras.layers.Dense(3, "softmax")(state)])


@pytest.mark.parametrize("build", [with_its_state_first, Subclassed])
def test_a_keras_export_serves_the_probabilities(build, tmp_path):
    model = Model(adopt(build()), Encoder(KINDS["image"][1]), CLASSES)
    rows = make_rows("image", VALUES)
    expected = model.predict(rows)
    export_model(model, tmp_path, None, rows)
    with importable(tmp_path):
        predict = runpy.run_path(str(tmp_path / "serve.py"))["predict"]
        np.testing.assert_allclose(predict(VALUES), expected, atol=1e-5)
        assert predict(VALUES[:0]).shape == (0, 3)


def test_an_export_serves_beside_one_of_an_earlier_release(tmp_path, monkeypatch):
    given, _, expected = exported("text", tmp_path)
    monkeypatch.setitem(sys.modules, "deepstate_preprocessing", ModuleType("earlier"))
    with importable(tmp_path):
        found = runpy.run_path(str(tmp_path / "serve.py"))["classify"](given)
    assert [row["label"] for row in found] == [CLASSES[n] for n in expected.argmax(axis=1)]


def test_settings_win_and_misfits_are_named(tmp_path):
    _, rows, _ = exported("series", tmp_path)
    export = read_export(tmp_path)
    recipe = export.recipe_for(ModelOptions(padding="pre", scale=5), describe(rows))
    assert (recipe["padding"], recipe["scale"], recipe["offset"]) == ("pre", 5, 0)
    with pytest.raises(InputError, match="series data of 2 channels"):
        export.recipe_for(ModelOptions(), describe(make_rows("series", VALUES[..., :1])))
    (tmp_path / "preprocessing.json").write_text(json.dumps({"format": 2, "kind": "text"}))
    with pytest.raises(InputError, match="newer DeepState"):
        deepstate.load_model(tmp_path)
    (tmp_path / "classes.json").unlink()
    with pytest.raises(InputError, match="Export the model again"):
        deepstate.load_model(tmp_path)


def test_an_exports_own_code_runs_only_when_the_user_trusts_it(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)
    out, root, rows = tmp_path / "out", tmp_path / "workspace", make_rows("image", VALUES)
    with importable(tmp_path):
        stack = [load_object("mine:Halve")(), keras.layers.GRU(2), keras.layers.Dense(3, "softmax")]
        model = keras.Sequential([keras.Input((3, 2)), *stack])
        encoder = Encoder({"kind": "function", "function": "mine:flip"})
        classifier = Model(adopt(model), encoder, CLASSES)
        classifier.backend.custom_objects, classifier.backend.trust = "mine", True
        export_model(classifier, out, None, rows)
        expected = classifier.predict(rows)
    with pytest.raises(InputError, match=r"code of its own.*trust=True"):
        deepstate.load_model(out)
    model = deepstate.load_model(out, trust=True)
    np.testing.assert_allclose(model(model.preprocess(VALUES)), expected, atol=1e-6)

    with pytest.raises(InputError, match="--trust"):
        take_over(ModelOptions(path=str(out)), root, ExitStack())
    with ExitStack() as undo:
        options = take_over(ModelOptions(path=str(out), trust=True), root, undo)
        with importable(root):
            again = open_classifier(options, describe(rows), rows)
            np.testing.assert_array_equal(again.predict(rows), expected)
    assert not any(root.iterdir())


def test_a_workspace_starts_from_an_export(released, cli, tmp_path):
    old, out, new = released("text-open"), tmp_path / "out", tmp_path / "new"
    old("export", out)
    files = ("--labeled", old.root / "input/labeled.csv", "--pool", old.root / "input/new.csv")
    result = cli("init", new, *files, "--model", out)
    assert result.status == 0, result.err
    assert "your model is right on" in result.err
    assert all(name in (new / "params.yaml").read_text() for name in read_export(out).classes)
