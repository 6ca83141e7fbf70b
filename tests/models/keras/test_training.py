import keras
import numpy as np
import pytest
from keras import layers

from deepstate.errors import InputError
from deepstate.models.errors import Diverged
from deepstate.models.keras.copying import copy_model, reinitialized, with_more_classes
from deepstate.models.keras.tracing import predict
from deepstate.models.keras.tracing.session import Session
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit

X = np.random.default_rng(0).normal(size=(90, 3, 2)).astype(np.float32)
Y = (X[:, :, 0].sum(axis=1) > 0).astype(int)
EFFORT = {"epochs": 8, "batch_size": 16, "learning_rate": 0.05}


def small(seed=0):
    return build_model(input_shape=(3, 2), classes=2, units=6, dropout=0.2, seed=seed)


def same_weights(one, other):
    return all(map(np.array_equal, one.get_weights(), other.get_weights()))


def test_the_seed_alone_decides_the_weights():
    models = [small(), small(), small()]
    for model, seed in zip(models, (1, 2, 1), strict=True):
        fit(model, X, Y, seed=seed, **EFFORT)
    assert same_weights(models[0], models[2])
    assert not same_weights(models[0], models[1])
    assert np.mean(predict(models[0], X).argmax(axis=1) == Y) > 0.9
    assert not models[0].compiled


def test_training_stops_early_and_keeps_the_best_epoch():
    model = small()
    history = fit(model, X, Y, validation=(X, 1 - Y), patience=2, **EFFORT)
    assert len(history.loss) == history.best_epoch + 2 < EFFORT["epochs"]
    brier = 2 * np.square(predict(model, X)[np.arange(90), Y]).mean()
    assert brier == pytest.approx(min(history.validation_brier), abs=1e-5)


def test_weightless_rows_teach_nothing():
    model = small()
    fit(model, np.r_[X, X, X], np.r_[Y, 1 - Y, 1 - Y], sample_weight=np.arange(270) < 90, **EFFORT)
    assert np.mean(predict(model, X).argmax(axis=1) == Y) > 0.9


def test_divergence_leaves_the_model_as_it_was():
    model = small()
    with pytest.raises(Diverged, match="Lower the learning rate"):
        fit(model, X, Y, **EFFORT | {"learning_rate": 1e38})
    assert same_weights(model, small())
    fit(model, X, Y, **EFFORT)  # The shared trainer has kept no NaN.
    assert np.mean(predict(model, X).argmax(axis=1) == Y) > 0.9


def test_labels_must_be_classes():
    with pytest.raises(InputError, match="from 0 to 1"):
        fit(small(), X, Y + 1, **EFFORT)


@pytest.mark.parametrize(
    "head",
    [
        lambda: [layers.Dense(1, "sigmoid")],
        lambda: [layers.Dense(2)],
        lambda: [keras.Sequential([layers.Dense(2), layers.Activation("softmax")])],
    ],
)
def test_a_grown_head_keeps_its_answers_and_learns_the_new_class(head):
    with_seed = keras.Sequential([keras.Input((3, 2)), layers.SimpleRNN(8), *head()])
    model = reinitialized(with_seed, 0)
    fit(model, X, Y, **EFFORT)
    before = predict(model, X)
    assert np.mean(before.argmax(axis=1) == Y) > 0.9

    grown = with_more_classes(model, 3, Session(model, X).form)
    after = predict(grown, X)
    assert (after.argmax(axis=1) == before.argmax(axis=1)).all()
    np.testing.assert_allclose(after[:, :2] / (1 - after[:, 2:]), before, atol=1e-5)
    three = np.where(X[:, -1, 1] > 0.5, 2, Y)
    fit(grown, X, three, **EFFORT)
    assert np.mean(predict(grown, X).argmax(axis=1) == three) > 0.85


def test_starting_afresh_keeps_frozen_weights():
    vectors = np.arange(8, dtype=np.float32).reshape(4, 2)
    model = build_model(input_shape=(3,), classes=2, units=2, embeddings=vectors)
    fresh = reinitialized(model, 1)
    assert np.array_equal(fresh.get_weights()[0], vectors)
    assert not np.array_equal(fresh.get_weights()[1], model.get_weights()[1])
    assert same_weights(fresh, reinitialized(copy_model(model), 1))
