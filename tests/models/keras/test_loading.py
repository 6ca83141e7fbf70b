"""Keras 3's own files, third-party ones, and files that are no model."""

import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers

import deepstate
from deepstate._plugins import importable
from deepstate.errors import InputError
from deepstate.models.keras.copying import copy_model
from deepstate.models.keras.io.saving import save_model
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit

IDS = np.array([[3, 1, 4, 0, 0], [0, 0, 5, 2, 6]])


@pytest.fixture
def model(lively):
    return lively(
        build_model(input_shape=(5,), classes=3, units=3, architecture="bilstm", vocabulary_size=7)
    )


def test_the_format_is_judged_by_content(model, own_output, tmp_path):
    model.save(tmp_path / "a.keras")
    model.save(tmp_path / "b.h5")
    model.save(tmp_path / "folder", zipped=False)
    (tmp_path / "c.json").write_text(json.dumps(model.to_json()), "utf-8-sig")
    model.save_weights(tmp_path / "c.weights.h5")
    (tmp_path / "a.keras").rename(tmp_path / "a.h5")
    (tmp_path / "b.h5").rename(tmp_path / "b.keras")
    for name in ("a.h5", "b.keras", "c.json", "folder"):
        loaded = deepstate.load_model(str(tmp_path / name))
        np.testing.assert_allclose(own_output(loaded, IDS), own_output(model, IDS), atol=1e-6)


def test_an_earlier_keras_3_kept_the_mask_between_layers(lively, own_output, tmp_path):
    stack = [layers.Embedding(7, 3, mask_zero=True), layers.GRU(3, return_sequences=True)]
    stack += [layers.GRU(3), layers.Dense(3, "softmax")]
    model = lively(keras.Sequential([keras.Input((None,)), *stack]))
    model.save(tmp_path / "now.keras")
    with (
        zipfile.ZipFile(tmp_path / "now.keras") as now,
        zipfile.ZipFile(tmp_path / "then", "w") as then,
    ):
        then.writestr("metadata.json", '{"keras_version": "3.5.0"}')
        for name in ("config.json", "model.weights.h5"):
            then.writestr(name, now.read(name))
    save_model(deepstate.load_model(tmp_path / "then"), tmp_path / "again.keras")
    loaded = keras.saving.load_model(tmp_path / "again.keras")
    unpadded = own_output(model, np.array([[3, 1, 4], [5, 2, 6]]))
    np.testing.assert_allclose(own_output(loaded, IDS), unpadded, atol=1e-6)


@pytest.mark.parametrize("name", ["amp_conv1d_lstm.h5", "emg_reshape_lstm.keras"])
def test_third_party_files_load_trace_and_retrain(shared, name):
    path = shared / "models" / name
    expected = np.load(path.with_suffix(".expected.npz"))
    x, outputs = expected["inputs"], expected["outputs"]
    model = deepstate.load_model(path)
    traces = deepstate.trace(model, x)
    np.testing.assert_allclose(traces.probabilities[:, -outputs.shape[1] :], outputs, atol=1e-4)
    assert traces.lengths.min() > 1

    fit(model, x, np.zeros(len(x), int), epochs=3, batch_size=len(x), learning_rate=1e-3)
    before, after = traces.probabilities[:, 0], deepstate.trace(model, x).probabilities[:, 0]
    assert np.log(after + 1e-12).mean() > np.log(before + 1e-12).mean()


def test_the_same_weights_give_the_same_bytes(model, tmp_path):
    model.compile("rmsprop", "sparse_categorical_crossentropy")
    save_model(model, tmp_path / "one.keras")
    save_model(copy_model(deepstate.load_model(tmp_path / "one.keras")), tmp_path / "two.keras")
    assert (tmp_path / "one.keras").read_bytes() == (tmp_path / "two.keras").read_bytes()
    assert keras.saving.load_model(tmp_path / "two.keras").loss == model.loss


def test_a_lambda_runs_only_when_trusted(tmp_path, own_output):
    model = keras.Sequential(
        [keras.Input((5,)), layers.Lambda(lambda x: keras.ops.exp(x), name="f")]
    )
    model.save(tmp_path / "model.keras")
    with pytest.raises(InputError, match=r'Lambda layer "f".*trust=True'):
        deepstate.load_model(tmp_path / "model.keras")
    loaded = deepstate.load_model(tmp_path / "model.keras", trust=True)
    np.testing.assert_allclose(own_output(loaded, IDS), np.exp(IDS), rtol=1e-5)


def test_custom_layers_come_from_a_module(tmp_path, own_output):
    source = (
        "import keras\nclass Halve(keras.Layer):\n    def call(self, x):\n        return x / 2\n"
    )
    (tmp_path / "my_layers.py").write_text(source)
    with importable(tmp_path):
        from my_layers import Halve

        keras.Sequential([keras.Input((5,)), Halve()]).save(tmp_path / "model.keras")
    with pytest.raises(InputError, match='custom layer "Halve"'):
        deepstate.load_model(tmp_path / "model.keras")
    with importable(tmp_path):
        loaded = deepstate.load_model(tmp_path / "model.keras", "my_layers")
    np.testing.assert_allclose(own_output(copy_model(loaded), IDS), IDS / 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a Keras model"),
        (b"text,label\n", "not a Keras model"),
        (b"\x80\x04\x95", "pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"class_name": "Tokenizer", "config": {}}', "not what `model.to_json"),
        (b"PK\x03\x04 cut short", "damaged or cut short"),
        (None, "no such file"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.keras").write_bytes(content)
    with pytest.raises(InputError, match=f"model.keras cannot be opened.*{message}"):
        deepstate.load_model(tmp_path / "model.keras")


def test_weights_and_architecture_must_belong_together(model, tmp_path):
    (tmp_path / "model.json").write_text(model.to_json())
    with pytest.raises(InputError, match="architecture without weights"):
        deepstate.load_model(tmp_path / "model.json")
    other = tmp_path / "other.weights.h5"
    build_model(
        input_shape=(5,), classes=4, units=3, architecture="bilstm", vocabulary_size=7
    ).save_weights(other)
    with pytest.raises(InputError, match="weights but no architecture"):
        deepstate.load_model(other)
    with pytest.raises(InputError, match=r"has shape \(6, 3\).*belong together"):
        deepstate.load_model(tmp_path / "model.json", weights=other)
