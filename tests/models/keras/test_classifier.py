"""Built-in and users' classifiers on rows: training, opening, checking, storing and export."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers

from deepstate._plugins import importable
from deepstate.datasets.content import make_rows
from deepstate.datasets.schema import describe
from deepstate.errors import InputError
from deepstate.models.checks import check_classifier, class_numbers
from deepstate.models.encoders import Encoder
from deepstate.models.errors import Diverged
from deepstate.models.exporting import export_model
from deepstate.models.keras.copying import reinitialized
from deepstate.models.keras.training.fit import fit
from deepstate.models.opening import adopt, load_classifier, open_classifier, train_first
from deepstate.models.options import ModelOptions, TrainOptions
from tests.support.training import labeled_set

RANDOM = np.random.default_rng(0)
NAMES = np.array(["dark", "grey", "light"])
NUMBERS = np.arange(150) % 3
PIXELS = (NUMBERS[:, None, None] * 90 + RANDOM.integers(20, 60, (150, 4, 4))).astype(np.uint8)
TEXTS = [
    " ".join([*RANDOM.choice(["a", "very", "so"], n % 4), NAMES[n % 3] + "ish"]) for n in range(150)
]
IMAGES = make_rows("image", PIXELS, label=NAMES[NUMBERS].tolist())
WORDS = make_rows("text", TEXTS, label=NAMES[NUMBERS].tolist())
QUICK = ModelOptions(units=8, epochs=10, learning_rate=0.03)


def accuracy(classifier, rows):
    return np.mean(
        classifier.predict(rows).argmax(axis=1) == class_numbers(classifier.classes, rows)
    )


def bare(rows):
    return replace(rows, table=rows.table.drop(columns="label"))


def first(rows, options=QUICK):
    return train_first(
        rows.take(range(120)), rows.take(range(120, 150)), describe(rows), options, 0, "cpu"
    )


@pytest.fixture(scope="module")
def reader():
    return first(WORDS)


@pytest.fixture(scope="module")
def own_model(tmp_path_factory):
    """The file of a user's model, trained on pixels from 0 to 1."""
    stack = [keras.Input((4, 4)), layers.SimpleRNN(8), layers.Dense(3, "softmax")]
    model = reinitialized(keras.Sequential(stack), 0)
    fit(model, PIXELS / 255, NUMBERS, epochs=14, batch_size=16, learning_rate=0.03)
    path = tmp_path_factory.mktemp("own") / "model.keras"
    model.save(path)
    return str(path)


def test_a_text_classifier_is_stored_with_its_vocabulary(reader, tmp_path):
    assert accuracy(reader, WORDS) == 1
    reader.save(tmp_path / "one")
    first(WORDS).save(tmp_path / "two")
    for file in (tmp_path / "one").iterdir():
        assert file.read_bytes() == (tmp_path / "two" / file.name).read_bytes()
    loaded = load_classifier(tmp_path / "one")
    assert loaded.classes == NAMES.tolist()
    np.testing.assert_array_equal(loaded.predict(WORDS), reader.predict(WORDS))
    assert loaded.trace(WORDS).lengths.tolist() == [len(text.split()) for text in TEXTS]


def test_a_masked_model_makes_no_noise(recwarn, tmp_path):
    first(WORDS).save(tmp_path)
    load_classifier(tmp_path).trace(WORDS)
    assert not [warning for warning in recwarn if "mask" in str(warning.message)]


def test_series_of_any_length_and_with_steps_of_zero():
    lengths = RANDOM.integers(2, 6, 150)
    values = (np.arange(5) < lengths[:, None])[..., None] * (NUMBERS[:, None, None] - 1.0)
    rows = make_rows("series", values, label=NAMES[NUMBERS].tolist()).assign(length=lengths)
    classifier = first(rows, QUICK.model_copy(update={"architecture": "gru"}))
    assert accuracy(classifier, rows) == 1
    assert classifier.trace(rows).lengths.tolist() == lengths.tolist()


@pytest.mark.parametrize("mode", ["fine_tune", "scratch"])
def test_retraining_learns_a_new_class_and_leaves_its_argument_alone(reader, mode):
    labels = np.where(np.arange(150) % 4 == 3, "wordy", NAMES[NUMBERS])
    rows, before = WORDS.assign(label=labels.tolist()), reader.predict(WORDS)
    options = TrainOptions(mode=mode, epochs=50, batch_size=16, learning_rate=0.03)
    known = rows.take(labels != "wordy")
    new, history = reader.trained(labeled_set(rows, [*NAMES, "wordy"], known), options, seed=0)
    assert new.classes == ["dark", "grey", "light", "wordy"]
    assert accuracy(new, rows) > 0.95
    assert history.loss[-1] < history.loss[0]
    np.testing.assert_array_equal(reader.predict(WORDS), before)


OWN_CODE = """
import numpy as np

def scale(images):
    return images / 255

def nudge(model, inputs, labels, validation, seed):
    model.layers[-1].bias.assign(100 * np.eye(3)[labels[seed]])

def ruin(model, inputs, labels, validation, seed):
    model.layers[-1].bias.assign(np.full(3, np.nan))
"""


def test_the_users_own_preprocessing_and_training(own_model, tmp_path):
    (tmp_path / "own.py").write_text(OWN_CODE)
    with importable(tmp_path):
        options = ModelOptions(path=own_model, preprocess="own:scale")
        classifier = open_classifier(options, describe(IMAGES), bare(IMAGES))
        assert check_classifier(classifier, IMAGES) == 1

        def train(name):
            options = TrainOptions(function=f"own:{name}")
            return classifier.trained(
                labeled_set(IMAGES, classifier.classes, IMAGES), options, seed=2
            )

        assert (train("nudge")[0].predict(IMAGES).argmax(axis=1) == 2).all()
        with pytest.raises(Diverged, match="own:ruin"):
            train("ruin")
        with pytest.raises(InputError, match=r"own:scale\) failed: TypeError"):
            train("scale")
        export_model(classifier, tmp_path / "out", None, IMAGES)
    assert (tmp_path / "out" / "own.py").read_text() == OWN_CODE


def test_bytes_are_scaled_unless_the_settings_say_otherwise(own_model):
    classifier = open_classifier(
        ModelOptions(path=own_model, classes=NAMES.tolist()), describe(IMAGES), bare(IMAGES)
    )
    assert accuracy(classifier, IMAGES) == 1


def test_labeled_rows_show_a_model_that_wants_raw_bytes(own_model, tmp_path):
    model = keras.saving.load_model(own_model)
    model.weights[0].assign(model.weights[0] / 255)
    model.save(tmp_path / "raw.keras")
    options = ModelOptions(path=str(tmp_path / "raw.keras"))
    assert accuracy(open_classifier(options, describe(IMAGES), IMAGES), IMAGES) == 1


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({"scale": 1}, IMAGES, "Set model.scale to 0.00392"),
        ({"classes": ["grey", "light", "dark"]}, IMAGES, r'classes to \["dark", "grey", "light"\]'),
        ({"classes": ["dark", "grey"]}, IMAGES, "2 names, but the model has 3"),
        ({"classes": ["dark", "gray", "light"]}, IMAGES, 'Did you mean "gray"'),
        ({}, IMAGES.take(NUMBERS < 2), "3 classes, but the labeled data has 2"),
        ({}, make_rows("image", PIXELS[:, :3], label=NAMES[NUMBERS].tolist()), r"shape \(3, 4\)"),
        ({}, WORDS, "model.tokenizer"),
    ],
)
def test_a_misfit_names_its_mend(own_model, settings, rows, message):
    with pytest.raises(InputError, match=message):
        check_classifier(
            open_classifier(ModelOptions(path=own_model, **settings), describe(rows), bare(rows)),
            rows,
        )


@pytest.mark.parametrize("wrong", [{"scale": 1}, {"classes": ["grey", "light", "dark"]}])
def test_the_named_mend_works(own_model, wrong):
    def opened(settings):
        return open_classifier(
            ModelOptions(path=own_model, **settings), describe(IMAGES), bare(IMAGES)
        )

    with pytest.raises(InputError) as caught:
        check_classifier(opened(wrong), IMAGES)
    named = re.findall(r"model\.(\w+) to (\[.*\]|\S*\d)", str(caught.value))
    assert check_classifier(opened({key: json.loads(x) for key, x in named}), IMAGES) == 1


def test_a_round_trains_on_any_backend(own_model):
    old = open_classifier(ModelOptions(path=own_model), describe(IMAGES), bare(IMAGES))
    turned = IMAGES.assign(label=NAMES[2 - NUMBERS].tolist())
    options = TrainOptions(epochs=15, learning_rate=0.05)
    new, _ = old.trained(labeled_set(turned, old.classes, turned), options, seed=0, device="cpu")
    assert accuracy(new, turned) > 0.6 > accuracy(old, turned)


def test_a_model_that_answers_at_each_step_serves_rows_of_one(tmp_path):
    stack = [layers.SimpleRNN(8, return_sequences=True), layers.Dense(2, "softmax")]
    reinitialized(keras.Sequential([keras.Input((None, 4)), *stack]), 0).save(tmp_path / "m.keras")
    rows = make_rows("image", PIXELS[:, :1], label=NAMES[NUMBERS].tolist())
    options = ModelOptions(path=str(tmp_path / "m.keras"))
    old = open_classifier(options, describe(rows.take(NUMBERS < 2)), bare(rows))
    lesson = labeled_set(rows, NAMES.tolist(), rows)
    new, _ = old.trained(lesson, TrainOptions(epochs=25, learning_rate=0.05), seed=0)
    assert accuracy(new, rows) > 0.9


def test_a_poor_model_with_no_mend_is_only_a_warning(own_model, caplog):
    shuffled = IMAGES.assign(label=np.random.default_rng(0).permutation(NAMES[NUMBERS]).tolist())
    classifier = open_classifier(ModelOptions(path=own_model), describe(shuffled), bare(shuffled))
    assert check_classifier(classifier, shuffled) < 0.45
    assert "little better than a guess" in caplog.text


def test_unscaled_pixels_with_no_labels_to_judge_by_get_a_warning(own_model, caplog):
    for pixels, warned in ((PIXELS / 255, False), (PIXELS.astype(np.float32), True)):
        rows = make_rows("image", pixels)
        open_classifier(ModelOptions(path=own_model), describe(rows), rows)
        assert ("gets the pixels unscaled" in caplog.text) == warned


def test_one_long_row_pads_no_others_for_a_model_without_a_mask(tmp_path, caplog):
    model = keras.Sequential([keras.Input((None, 2)), layers.GRU(4), layers.Dense(3, "softmax")])
    model.save(tmp_path / "model.keras")
    values = np.random.default_rng(0).normal(size=(150, 40, 2)).astype(np.float32)
    rows = make_rows("series", values, length=[40] + [8] * 149)
    options = ModelOptions(path=str(tmp_path / "model.keras"))
    classifier = open_classifier(options, describe(rows), rows)
    np.testing.assert_array_equal(classifier.encoder(rows), values[:, :8])
    assert "to 8 steps. Set model.max_length" in caplog.text
    alone = classifier.predict(rows.take(np.array([0])))
    np.testing.assert_allclose(alone, classifier.predict(rows)[:1], atol=1e-6)


def test_labeled_rows_show_which_end_of_a_long_text_to_keep(reader, tmp_path):
    reader.backend.model.save(tmp_path / "model.keras")
    (tmp_path / "v.json").write_text(json.dumps(reader.encoder.recipe["ids"]))
    options = ModelOptions(path=str(tmp_path / "model.keras"), vocabulary=str(tmp_path / "v.json"))
    for side, texts in (("post", "{}" + " a" * 9), ("pre", "a " * 9 + "{}")):
        rows = make_rows("text", list(map(texts.format, TEXTS)), label=NAMES[NUMBERS].tolist())
        assert open_classifier(options, describe(rows), rows).encoder.recipe["truncating"] == side


def test_unknown_words_are_counted_by_a_vocabulary_or_a_vectorizer(reader):
    rows = make_rows("text", ["so darkish", "very bluish", "a greyish", "a zither"])
    assert reader.unknown_words(rows) == 0.25
    vectorizer = layers.TextVectorization(vocabulary=["so", "very", "a", "darkish"])
    parts = [vectorizer, layers.Embedding(6, 2), layers.GRU(2), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((), dtype="string"), *parts])
    theirs = replace(reader, backend=adopt(model), encoder=Encoder({"kind": "strings"}))
    assert theirs.unknown_words(rows) == 3 / 8


def test_a_vocabulary_must_fit_the_embedding(reader, tmp_path):
    reader.backend.model.save(tmp_path / "model.keras")
    ids = reader.encoder.recipe["ids"]
    options = ModelOptions(path=str(tmp_path / "model.keras"), vocabulary=str(tmp_path / "v.json"))
    (tmp_path / "v.json").write_text(json.dumps(ids))
    assert check_classifier(open_classifier(options, describe(WORDS), WORDS), WORDS) == 1
    (tmp_path / "v.json").write_text(json.dumps(ids | {"other": 50}))
    with pytest.raises(InputError, match="ids up to 50, but the model's embedding has only 8"):
        open_classifier(options, describe(WORDS), WORDS)


@pytest.mark.slow
def test_an_export_serves_without_deepstate(reader, tmp_path):
    export_model(reader, tmp_path, None, WORDS)
    script = (
        "import json, sys; sys.modules['deepstate'] = None; from serve import CLASSES, predict; "
        f"print(json.dumps([CLASSES, predict({TEXTS[:5]}).tolist()]))"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    )
    classes, probabilities = json.loads(ran.stdout)
    assert classes == reader.classes
    np.testing.assert_allclose(probabilities, reader.predict(WORDS)[:5], atol=1e-5)
