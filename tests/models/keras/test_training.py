import keras
import numpy as np
import pytest
from keras import layers

from deepstate.datasets.content import make_rows
from deepstate.models.encoders import Encoder
from deepstate.models.errors import Diverged, NotTrainableError
from deepstate.models.keras.copying import copy_model, reinitialized, with_more_classes
from deepstate.models.keras.tracing.tracer import output_form
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit
from deepstate.models.model import Model
from deepstate.models.opening import adopt
from deepstate.models.options import TrainOptions
from tests.support.training import labeled_set

X = np.random.default_rng(0).normal(size=(90, 3, 2)).astype(np.float32)
Y = (X[:, :, 0].sum(axis=1) > 0).astype(int)
AS_IT_IS = Encoder({"kind": "image", "shape": None, "scale": 1, "offset": 0})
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
    assert np.mean(adopt(models[0]).predict(X).argmax(axis=1) == Y) > 0.9
    assert not models[0].compiled


def retrained(network, labels, validation, classes="ab", **options):
    model = Model(adopt(network), AS_IT_IS, ["a", "b"])
    rows, held = (
        make_rows("image", X, label=[classes[n] for n in y]) for y in (labels, validation)
    )
    training_set = labeled_set(rows, list(classes), held)
    return model.trained(training_set, TrainOptions(**EFFORT | options), seed=0)


@pytest.mark.parametrize("core", [layers.GRU, layers.SimpleRNN])  # The kernels train the first.
def test_training_stops_early_and_keeps_the_best_epoch(core):
    network = keras.Sequential([keras.Input((3, 2)), core(6), layers.Dense(2, "softmax")])
    model, history = retrained(reinitialized(network, 0), Y, 1 - Y, patience=2, epochs=20)
    assert (history.best_epoch, len(history.loss)) == (1, 3)
    brier = 2 * np.square(model.backend.predict(X)[np.arange(90), Y]).mean()
    assert brier == pytest.approx(history.validation_brier[0], abs=1e-5)


def test_divergence_is_named():
    with pytest.raises(Diverged, match="Lower the learning rate"):
        retrained(small(), Y, Y, learning_rate=1e38)


@pytest.mark.parametrize(
    "head",
    [
        lambda x: layers.Softmax()(layers.BatchNormalization()(layers.Dense(2)(x))),
        lambda x: layers.Softmax()(layers.Concatenate()([layers.Dense(1)(x), layers.Dense(1)(x)])),
        lambda x: layers.Softmax()(layers.Reshape((2,))(layers.Dense(2)(x))),
    ],
)
@pytest.mark.usefixtures("uncompiled")
def test_a_head_that_cannot_grow_is_not_trainable(head):
    x = keras.Input((3, 2))
    with pytest.raises(NotTrainableError, match="start a workspace with it"):
        retrained(keras.Model(x, head(layers.GRU(2)(x))), np.arange(90) % 3, Y, "abc")


@pytest.mark.parametrize(
    "head",
    [
        lambda: [layers.Dense(1, "sigmoid")],
        lambda: [layers.Dense(2)],
        lambda: [keras.Sequential([layers.Dense(2), layers.Activation("softmax")])],
    ],
)
@pytest.mark.slow
def test_a_grown_head_keeps_its_answers_and_learns_the_new_class(head):
    with_seed = keras.Sequential([keras.Input((3, 2)), layers.SimpleRNN(8), *head()])
    model = reinitialized(with_seed, 0)
    fit(model, X, Y, **EFFORT)
    before = adopt(model).predict(X)
    assert np.mean(before.argmax(axis=1) == Y) > 0.9

    grown = with_more_classes(model, 3, output_form(model))
    after = adopt(grown).predict(X)
    assert (after.argmax(axis=1) == before.argmax(axis=1)).all()
    np.testing.assert_allclose(after[:, :2] / (1 - after[:, 2:]), before, atol=1e-5)
    three = np.where(X[:, -1, 1] > 0.5, 2, Y)
    fit(grown, X, three, **EFFORT)
    assert np.mean(adopt(grown).predict(X).argmax(axis=1) == three) > 0.85


def test_starting_afresh_keeps_frozen_weights():
    vectors = np.arange(8, dtype=np.float32).reshape(4, 2)
    model = build_model(input_shape=(3,), classes=2, units=2, embeddings=vectors)
    fresh = reinitialized(model, 1)
    assert np.array_equal(fresh.get_weights()[0], vectors)
    assert not np.array_equal(fresh.get_weights()[1], model.get_weights()[1])
    assert same_weights(fresh, reinitialized(copy_model(model), 1))
