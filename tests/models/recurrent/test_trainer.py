import keras
import numpy as np
import pytest
from keras import layers

from deepstate.models.inputs import Inputs
from deepstate.models.keras.copying import copy_model
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.shapes import shape_of
from deepstate.models.recurrent.training.trainer import on_kernels
from deepstate.models.training import Plan

RANDOM = np.random.default_rng(0)
REAL = RANDOM.random((7, 5)) < np.linspace(0, 1.2, 7)[:, None]  # With gaps, and an empty row.
TOKENS = (RANDOM.integers(1, 9, (7, 5)) * REAL).astype(np.int32)
SERIES = (RANDOM.normal(size=(7, 5, 3)) * REAL[..., None]).astype(np.float32)
TARGETS = RANDOM.dirichlet(np.ones(4), 7).astype(np.float32)


def built(x, **settings):
    return lambda: build_model(input_shape=x.shape[1:], classes=4, units=5, **settings)


def pooled(x, first, core):
    parts = [first, core, layers.GlobalAveragePooling1D(), layers.Dense(4, "softmax")]
    return keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *parts])


@pytest.mark.parametrize(
    ("x", "build"),
    [
        (TOKENS, built(TOKENS, architecture="bilstm", vocabulary_size=9, embedding_width=3)),
        (SERIES, built(SERIES, architecture="gru", mask_value=0.0, dense=6)),
        (SERIES, built(SERIES)),
        (TOKENS.astype(np.float32), built(TOKENS, vocabulary_size=9, embedding_width=3)),
        (TOKENS[3:], built(TOKENS, embeddings=np.zeros((9, 3)), pooled=True)),
        (SERIES, lambda: pooled(SERIES, layers.Dropout(0), layers.GRU(5, return_sequences=True))),
    ],
)
def test_three_steps_give_the_weights_that_keras_gives(x, build):
    model = build()
    model.set_weights([RANDOM.normal(0, 0.8, w.shape) for w in model.get_weights()])
    targets = TARGETS[: len(x)]
    plan = Plan(Inputs([x], [x.dtype]), targets, [], 0, "cpu")
    optimizer = keras.optimizers.Adam(0.05, global_clipnorm=1.0)
    model.compile(optimizer, "categorical_crossentropy", run_eagerly=True)
    with on_kernels(shape_of(model, "softmax"), model.get_weights(), plan) as trainer:
        np.testing.assert_allclose(trainer.predict(plan.inputs), model(x), atol=1e-5)
        losses = [trainer.step(np.arange(len(x)), 0.05) for _ in range(3)]
    assert losses[0] == pytest.approx(model.train_on_batch(x, targets), rel=1e-4)
    model.train_on_batch(x, targets), model.train_on_batch(x, targets)
    for ours, theirs in zip(trainer.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_the_second_target_shapes_the_states():
    """The classes are alike, so only the vectors can pull the two kinds of rows apart."""
    x = RANDOM.normal(size=(64, 2, 3)).astype(np.float32)
    model = build_model(input_shape=(2, 3), classes=2, units=4)
    side, alike = np.sign(x[:, 0, :1]), np.full((64, 2), 0.5, np.float32)
    states = keras.Model(model.input, model.layers[1].output)
    untrained, errors = model.get_weights(), []
    for vectors in (None, side):
        plan = Plan(Inputs([x], [x.dtype]), alike, [], 0, "cpu", vectors=vectors)
        with on_kernels(shape_of(model, "softmax"), untrained, plan) as trainer:
            for _ in range(150):
                trainer.step(np.arange(64), 0.03)
        model.set_weights(trainer.get_weights())
        errors.append(np.linalg.lstsq(keras.ops.convert_to_numpy(states(x)), side)[1])
    assert errors[1] < errors[0] / 3


@pytest.mark.parametrize(
    "middle",
    [
        lambda: [layers.LSTM(4, return_sequences=True), layers.LSTM(4)],
        lambda: [layers.LSTM(4, activation="relu")],
        lambda: [layers.Masking(), layers.GRU(4, return_sequences=True), layers.GlobalAvgPool1D()],
        lambda: [layers.LSTM(4, go_backwards=True)],
        lambda: [layers.GRU(4, reset_after=False)],
        lambda: [layers.LSTM(4, kernel_regularizer="l2")],
        lambda: [layers.LSTM(4, trainable=False)],
        lambda: [layers.LSTM(4), layers.Dense(4, "tanh")],
        lambda: [layers.Bidirectional(layers.LSTM(4), merge_mode="sum")],
    ],
)
def test_what_the_trainer_does_not_know_is_left_to_keras(middle):
    model = keras.Sequential([keras.Input((5, 3)), *middle(), layers.Dense(4, "softmax")])
    assert shape_of(model, "softmax") is None


def test_the_built_in_text_model_is_trained_by_the_kernels():
    model = build_model(input_shape=(5,), classes=4, vocabulary_size=9, pooled=True, dropout=0.5)
    assert shape_of(copy_model(model), "softmax").dropouts == (0.5, 0.5)


def test_an_operation_between_the_layers_is_left_to_keras():
    x = keras.Input((5, 3))
    head = layers.Dense(4, "softmax")
    assert shape_of(copy_model(keras.Model(x, head(layers.GRU(4)(x)))), "softmax")
    assert shape_of(keras.Model(x, head(layers.GRU(4)(x * 2))), "softmax") is None
