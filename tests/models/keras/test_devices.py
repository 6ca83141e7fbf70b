"""What a GPU changes. Where there is none, Keras is made to believe in one."""

import runpy

import keras
import numpy as np
import pytest

import deepstate
from deepstate._plugins import importable
from deepstate.datasets.content import make_rows
from deepstate.errors import InputError
from deepstate.models.encoders import Encoder
from deepstate.models.exporting import export_model
from deepstate.models.keras import runtime
from deepstate.models.keras.copying import copy_model
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit
from deepstate.models.model import Model
from deepstate.models.opening import adopt

IDS = np.array([[0, 0, 3, 1], [0, 0, 0, 0], [2, 1, 0, 0], [1, 2, 3, 1]], np.int32)
SERIES = np.random.default_rng(0).normal(size=(4, 4, 2)).astype(np.float32)
LABELS = np.array([0, 1, 0, 1])

on_tensorflow = pytest.mark.skipif(runtime.NAME != "tensorflow", reason="TensorFlow's own switch")


@pytest.fixture
def false_gpu(monkeypatch):
    """Keras then takes its cuDNN branch, which fails here. "gpu:0" is served by the CPU."""

    def cudnn(*arguments):
        raise RuntimeError("cuDNN was called")

    for name in ("_cudnn_lstm", "_cudnn_gru"):
        monkeypatch.setattr(f"keras.src.backend.tensorflow.rnn.{name}", cudnn)
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)
    monkeypatch.setattr(runtime, "has_gpu", lambda: True)
    on_cpu = keras.device
    monkeypatch.setattr(keras, "device", lambda name: on_cpu("cpu:0"))


@on_tensorflow
@pytest.mark.usefixtures("false_gpu", "uncompiled")
def test_a_mask_never_reaches_cudnn():
    model = build_model(
        input_shape=(4,), classes=2, units=2, architecture="bilstm", vocabulary_size=4
    )
    assert deepstate.trace(model, IDS).device == "gpu:0"
    assert next(adopt(model).hidden_states(IDS))[1].tolist() == [2, 1, 2, 4]
    # A copy is what the user's own training function gets.
    assert copy_model(model)(IDS).shape == (4, 2)
    with pytest.raises(RuntimeError, match="cuDNN was called"):
        model(IDS)  # The caller's own model is as it was.


@on_tensorflow
@pytest.mark.usefixtures("false_gpu")
def test_masked_training_on_a_gpu_does_without_cudnn():
    model = build_model(input_shape=(4,), classes=2, units=2, architecture="gru", vocabulary_size=4)
    history = fit(model, IDS, LABELS, epochs=1, batch_size=4, learning_rate=0.1)
    assert np.isfinite(history.loss).all()


@on_tensorflow
@pytest.mark.usefixtures("false_gpu", "uncompiled")
def test_device_cpu_holds_for_training(monkeypatch):
    model, placed = build_model(input_shape=(4, 2), classes=2, units=2), set()
    with pytest.raises(InputError, match="cuDNN was called"):
        deepstate.trace(model, SERIES, device="gpu")  # With no mask, a GPU does use it.
    place = keras.device
    monkeypatch.setattr(keras, "device", lambda name: placed.add(name) or place(name))
    effort = {"epochs": 1, "batch_size": 4, "learning_rate": 0.1}
    fit(model, SERIES, LABELS, device="cpu", **effort)
    assert placed == {"cpu:0"}


@on_tensorflow
@pytest.mark.usefixtures("false_gpu")
def test_an_export_serves_an_empty_text_on_a_gpu(tmp_path):
    network = build_model(
        input_shape=(4,), classes=2, units=2, architecture="bilstm", vocabulary_size=4
    )
    recipe = {"kind": "text", "split": "words", "ids": {"hello": 2}, "unknown": 1, "steps": 4}
    encoder = Encoder(recipe | {"padding": "post", "truncating": "post"})
    rows = make_rows("text", ["hello"])
    export_model(Model(adopt(network), encoder, ["a", "b"]), tmp_path, None, rows)
    with importable(tmp_path):
        served = runpy.run_path(str(tmp_path / "serve.py"))["predict"](["", "hello"])
    opened = deepstate.load_model(tmp_path)
    np.testing.assert_allclose(served, opened(opened.preprocess(["", "hello"])), atol=1e-6)


@on_tensorflow
def test_tf32_stays_off_while_any_batch_runs():
    import tensorflow as tf

    is_on = tf.config.experimental.tensor_float_32_execution_enabled
    first, second = runtime.full_precision(), runtime.full_precision()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not is_on()
    assert is_on()


def test_a_gpu_agrees_with_the_cpu_or_is_reported_absent(lively):
    model = lively(build_model(input_shape=(4, 2), classes=3, units=4))
    on_cpu = deepstate.trace(model, SERIES, device="cpu")
    assert on_cpu.device == "cpu"
    with pytest.raises(InputError, match="auto, cpu or gpu"):
        deepstate.trace(model, SERIES, device="tpu")
    if not runtime.has_gpu():
        with pytest.raises(InputError, match="no GPU is found"):
            deepstate.trace(model, SERIES, device="gpu")
        return
    on_gpu = deepstate.trace(model, SERIES, device="gpu")
    assert on_gpu.device == "gpu:0"
    np.testing.assert_allclose(on_gpu.support, on_cpu.support, atol=1e-4)
