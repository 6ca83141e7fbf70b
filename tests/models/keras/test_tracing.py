"""What tracing promises whatever the architecture."""

import pickle

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import deepstate
from deepstate.datasets.content import make_rows
from deepstate.datasets.schema import describe
from deepstate.errors import InputError
from deepstate.models.errors import NotAClassifierError, UntraceableError
from deepstate.models.keras.copying import copy_model
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.opening import adopt, open_classifier
from deepstate.models.options import ModelOptions
from deepstate.selection.traces import PER_ROW, PER_STEP

X = np.random.default_rng(0).normal(size=(70, 6, 3)).astype(np.float32)


def small(seed=0):
    return build_model(input_shape=(6, 3), classes=3, units=4, seed=seed)


def stack(*parts):
    return keras.Sequential([keras.Input((6, 3)), *parts])


@pytest.fixture(scope="module")
def reader():
    return build_model(
        input_shape=(None,), classes=3, units=4, architecture="bilstm", vocabulary_size=9
    )


@given(st.lists(st.integers(1, 8), max_size=5), st.integers(0, 7))
def test_padding_never_changes_a_masked_trace(reader, words, before):
    padded = np.zeros((1, 12), int)
    padded[0, before : before + len(words)] = words
    tight = deepstate.trace(reader, [words + [0] * (5 - len(words))])
    loose = deepstate.trace(reader, padded)
    assert tight.lengths[0] == max(len(words), 1)
    assert (loose.tokens == padded).all() and not np.shares_memory(loose.tokens, padded)
    for name in PER_ROW:
        np.testing.assert_allclose(getattr(loose, name), getattr(tight, name), atol=1e-6)
    for name in PER_STEP:
        np.testing.assert_allclose(getattr(loose, name)[:, :5], getattr(tight, name), atol=1e-6)


def test_rows_keep_their_order_when_grouped_by_length(reader, own_output):
    random = np.random.default_rng(0)
    ids = random.integers(1, 9, (150, 12)) * (np.arange(12) < random.integers(1, 13, (150, 1)))
    before = ids.copy()
    traces = deepstate.trace(reader, ids, batch_size=32)
    np.testing.assert_allclose(traces.probabilities, own_output(reader, ids), atol=1e-5)
    assert traces.lengths.tolist() == np.count_nonzero(ids, axis=1).tolist()
    assert (ids == before).all()


def test_hidden_states_are_real_steps_first(reader):
    ids = np.array([[0, 0, 0, 3, 1], [3, 1, 0, 0, 0], [3, 1, 4, 1, 5]])
    (states, lengths), last = adopt(reader).hidden_states(ids, batch_size=2)
    assert (lengths.tolist(), last[1].tolist()) == ([2, 2], [5])
    np.testing.assert_allclose(states[0], states[1], atol=1e-6)
    np.testing.assert_allclose(states[:, 1], deepstate.trace(reader, ids).states[:2], atol=1e-5)
    assert states[:, :2].all()
    assert not states[:, 2:].any()


@pytest.mark.parametrize("activation", ["tanh", "softsign"])  # The kernels lack the second.
def test_compiled_code_is_never_stale(activation, lively, own_output):
    def build():
        head = [layers.LayerNormalization(), layers.Dense(3, "softmax")]
        return stack(layers.Dense(2), layers.SimpleRNN(4, activation), *head)

    model = lively(build())
    for _ in range(2):
        expected = own_output(model, X)
        np.testing.assert_allclose(deepstate.trace(model, X).probabilities, expected, atol=1e-5)
        np.testing.assert_allclose(adopt(model).predict(X), expected, atol=1e-5)
        model.layers[-1].bias.assign_add(np.array([1, 0, 0], np.float32))


def test_a_folded_embedding_follows_its_weights(reader, lively, own_output):
    model, ids = copy_model(reader), np.array([[1, 2, 3, 0, 0]])
    for seed in range(2):
        traced = deepstate.trace(lively(model, seed), ids).probabilities
        np.testing.assert_allclose(traced, own_output(model, ids), atol=1e-5)


@pytest.mark.parametrize("padding", [[0, 0, 0], [0, -1, 0.1]])
@pytest.mark.parametrize("activation", ["tanh", "softsign"])
def test_a_mask_value_for_each_channel(padding, activation, lively, own_output, tmp_path):
    masking = layers.Masking(keras.ops.convert_to_tensor(np.float32(padding)))
    model = lively(stack(masking, layers.LSTM(4, activation), layers.Dense(3, "softmax")))
    model.save(tmp_path / "model.keras")
    rows = make_rows("series", X[:4], length=[4, 6, 4, 6])
    opened = open_classifier(ModelOptions(path=str(tmp_path / "model.keras")), describe(rows), rows)
    x, traces = X[:4].copy(), opened.trace(rows)
    x[::2, 4:] = padding
    assert traces.lengths.tolist() == [4, 6, 4, 6]
    np.testing.assert_allclose(traces.probabilities, own_output(model, x), atol=1e-5)


def test_a_model_without_a_recurrent_layer_still_answers(own_output):
    model = stack(layers.Flatten(), layers.Dense(5, "relu"), layers.Dense(3, "softmax"))
    with pytest.raises(UntraceableError, match=r"no recurrent layer.*gini") as caught:
        deepstate.trace(model, X)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    traces = adopt(model).single_step_traces(X)
    np.testing.assert_allclose(traces.probabilities, own_output(model, X), atol=1e-5)
    assert traces.labels.shape == (70, 1)
    assert traces.states.shape == (70, 5)


def test_tracing_stops_when_the_last_step_is_not_the_output(lively):
    class Doubled(layers.GRU):
        def call(self, sequences, initial_state=None, mask=None, training=False):
            output = super().call(sequences, initial_state, mask, training)
            return output if self.return_sequences else 2 * output

    with pytest.raises(UntraceableError, match="last step differs from its own output"):
        deepstate.trace(lively(stack(Doubled(4), layers.Dense(3, "softmax"))), X)


@pytest.mark.parametrize(
    ("head", "loss", "reason"),
    [
        (lambda: layers.Dense(1), None, "one unbounded number"),
        (lambda: layers.Dense(3), "mse", "regression loss"),
        (lambda: layers.Dense(3, "relu"), None, "last activation is relu"),
        (lambda: layers.Dense(8, "sigmoid"), None, "multi-label"),
        (lambda: layers.RepeatVector(2), None, "an answer for each step"),
    ],
)
def test_a_model_that_is_no_classifier(head, loss, reason):
    model = stack(layers.SimpleRNN(2), head())
    model.compile(loss=loss)
    with pytest.raises(NotAClassifierError, match=f"{reason}.*random"):
        deepstate.trace(model, X)


def test_a_single_logit_is_known_by_its_loss(own_output):
    model = stack(layers.SimpleRNN(2), layers.Dense(1))
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    expected = 1 / (1 + np.exp(own_output(model, X) * [1, -1]))
    np.testing.assert_allclose(deepstate.trace(model, X).probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (X[:, :5], r"shape \(6, 3\), but these have shape \(5, 3\)"),
        (X[:0], "no rows"),
        (["a text"], "Tokenize"),
        ([X[0], X[1, :3]], "differ in length"),
        (np.where(np.arange(70)[:, None, None] == 7, np.nan, X), "NaN or infinity in rows 7 "),
    ],
)
def test_inputs_that_do_not_fit(inputs, message):
    with pytest.raises(InputError, match=message):
        deepstate.trace(small(), inputs)


def test_a_token_that_the_embedding_lacks(reader):
    with pytest.raises(InputError, match="ids from 1 to 9"):
        deepstate.trace(reader, [[1, 9]])
