"""Every supported architecture against a slow, plain reference.

The reference knows each model's parts. It runs one row at a time, one cell call a step.
"""

import functools
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import keras
import numpy as np
import pytest
from keras import layers as L  # noqa: N812
from keras import ops

from deepstate.errors import InputError
from deepstate.models.keras.tracing.tracer import KerasTracer
from deepstate.models.opening import adopt
from tests.support.traces import assert_traces

STEPS = 5
SERIES = np.random.default_rng(0).normal(size=(3, STEPS, 3)).astype(np.float32)
TOKENS = np.array([[0, 0, 3, 1, 4], [1, 5, 9, 2, 6], [3, 5, 8, 0, 0], [0, 7, 0, 2, 0], [0] * 5])
GAPPED = np.random.default_rng(1).normal(size=(5, STEPS, 3)).astype("f") * (TOKENS != 0)[..., None]


def number(tensor):
    return ops.convert_to_numpy(tensor)


def through(layers, x):
    return functools.reduce(lambda y, layer: layer(y), layers, x)


@dataclass
class Case:
    core: keras.Layer
    front: list = field(default_factory=list)
    head: list = field(default_factory=lambda: [L.Dense(3, "softmax")])
    x: np.ndarray = field(default_factory=lambda: SERIES)
    padded: bool = False  # Zeros at either end are padding, even if no mask reaches the core.
    read: Callable = lambda output: output

    def model(self):
        head = [L.Concatenate()] if getattr(self.core, "merge_mode", "") is None else []
        self.head = head + self.head
        inputs = keras.Input(self.x.shape[1:], dtype=self.x.dtype.name)
        return keras.Model(inputs, through([*self.front, self.core, *self.head], inputs))


def outputs_by_cell(layer, steps, real, masked):
    """The output after each real step, in the order of reading. The last is the final one."""
    order = range(len(steps))[:: -1 if layer.go_backwards else 1]
    states = layer.get_initial_state(1)
    output, seen = keras.tree.flatten(states)[0], []
    for t in order:
        if real[t] or not masked:
            output, states = layer.cell(steps[t][None], states)
            states = states if keras.tree.is_nested(states) else [states]
        if real[t]:
            seen.append(output)
    return [*seen[:-1], output]


def reference(case, row):
    """(real steps, classes) for one row."""
    sequence = through(case.front, ops.array(row[None]))
    mask = keras.src.backend.common.masking.get_keras_mask(sequence)
    real = np.ones(sequence.shape[1], bool) if mask is None else number(mask)[0]
    if case.padded and mask is None:
        filled = (row != 0).reshape(len(row), -1).any(axis=1)
        real = np.maximum.accumulate(filled) & np.maximum.accumulate(filled[::-1])[::-1]
    core = case.core
    if core.return_sequences:
        whole = core(sequence)
        ends = [*(np.flatnonzero(real)[:-1] + 1), len(real)]
        states = [whole[:, :end] for end in ends]
        for state, end in zip(states, ends, strict=True):
            if mask is not None and core.supports_masking:
                keras.src.backend.common.masking.set_keras_mask(state, mask[:, :end])
    elif isinstance(core, L.Bidirectional):
        both = (core.forward_layer, core.backward_layer)
        pairs = zip(
            *(outputs_by_cell(a, sequence[0], real, mask is not None) for a in both), strict=True
        )
        join = {
            "concat": lambda a, b: ops.concatenate([a, b], axis=1),
            "sum": ops.add,
            "mul": ops.multiply,
            "ave": lambda a, b: (a + b) / 2,
            None: lambda a, b: [a, b],
        }[core.merge_mode]
        states = list(itertools.starmap(join, pairs))
    else:
        states = outputs_by_cell(core, sequence[0], real, mask is not None)
    return np.concatenate([case.read(number(through(case.head, state))) for state in states])


class LeakyCell(keras.Layer):
    state_size = 4

    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1] + 4, 4))

    def call(self, x, states):
        state = 0.5 * states[0] + ops.sin(ops.concatenate([x, states[0]], axis=1) @ self.kernel)
        return 2 * state, [state]


class Attention(keras.Layer):
    """With `steps`, it has a bias for each position and takes no other length."""

    def __init__(self, steps=None):
        super().__init__()
        self.steps, self.supports_masking = steps, True

    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1], 1))
        self.bias = self.add_weight(shape=(self.steps or 1, 1))

    def call(self, x, mask=None):
        weights = ops.exp(ops.tanh(x @ self.kernel + self.bias))
        if mask is not None:
            weights = weights * ops.cast(mask, "float32")[..., None]
        return ops.sum(weights * x, axis=1) / (ops.sum(weights, axis=1) + 1e-7)

    def compute_mask(self, x, mask=None):
        return None


def words(mask=True):
    return {"front": [L.Embedding(10, 3, mask_zero=mask)], "x": TOKENS, "padded": not mask}


def pooled(*layers):
    return [*layers, L.Dense(3, "softmax")]


def whole(layer=L.LSTM):
    return layer(4, return_sequences=True)


def softmax(z):
    return np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)


LAST_STATE = {
    "lstm": lambda: Case(L.LSTM(4)),
    "gru": lambda: Case(L.GRU(4)),
    "old gru": lambda: Case(L.GRU(4, reset_after=False, recurrent_activation="hard_sigmoid")),
    "simple, relu, no bias": lambda: Case(L.SimpleRNN(4, "relu", use_bias=False)),
    "own cell": lambda: Case(L.RNN(LeakyCell())),
    "stacked cells": lambda: Case(L.RNN([L.GRUCell(4), L.LSTMCell(4)])),
    "stacked layers": lambda: Case(L.GRU(4), [L.Bidirectional(whole()), L.Dropout(0.5)]),
    "stacked cells, masked": lambda: Case(L.RNN([L.GRUCell(4), L.LSTMCell(4)]), **words()),
    "simple, masked": lambda: Case(L.SimpleRNN(4), **words()),
    "backwards": lambda: Case(L.LSTM(4, "softsign", go_backwards=True), **words()),
    **{
        f"bidirectional {mode}": lambda mode=mode: Case(L.Bidirectional(L.GRU(4), merge_mode=mode))
        for mode in ("sum", "mul", "ave", None)
    },
    "masked words": lambda: Case(L.Bidirectional(L.LSTM(4)), **words()),
    "unmasked words": lambda: Case(L.Bidirectional(L.GRU(4)), **words(mask=False)),
    "unmasked, stacked": lambda: Case(
        L.LSTM(4), [L.Embedding(10, 3), whole()], x=TOKENS, padded=True
    ),
    "masking, stacked": lambda: Case(
        L.LSTM(4), [L.Masking(), L.Bidirectional(whole())], x=GAPPED, padded=True
    ),
    "masked in front": lambda: Case(
        L.GRU(4, go_backwards=True), [L.Masking(), L.Dense(3)], x=GAPPED
    ),
    "reshape, convolution, pooling": lambda: Case(
        L.LSTM(4), [L.Reshape((15, 1)), L.Conv1D(3, 2, activation="relu"), L.MaxPooling1D(3)]
    ),
    "deep head": lambda: Case(
        L.GRU(4),
        head=pooled(
            L.BatchNormalization(), L.Dense(5, "relu"), L.LayerNormalization(), L.Dropout(0.5)
        ),
    ),
    "logits": lambda: Case(L.GRU(4), head=[L.Dense(3)], read=softmax),
    "sigmoid": lambda: Case(L.GRU(4), head=[L.Dense(1, "sigmoid")], read=lambda p: np.c_[1 - p, p]),
    "hundreds of classes": lambda: Case(L.GRU(4), head=[L.Dense(300), L.Softmax()]),
    "many classes, masked": lambda: Case(
        L.Bidirectional(L.GRU(4), merge_mode=None), head=[L.Dense(77, "softmax")], **words()
    ),
    "many classes, unmasked": lambda: Case(
        whole(), head=[lambda y: y[:, -1], L.Dense(77)], read=softmax, **words(mask=False)
    ),
    "one step": lambda: Case(L.LSTM(4), x=SERIES[:, :1]),
    "last-step slice": lambda: Case(whole(), head=pooled(lambda y: y[:, -1]), **words()),
}
OVER_TIME = {
    "slice of both directions": lambda: Case(
        L.Bidirectional(whole()), head=pooled(L.Lambda(lambda y: y[:, -1, :]))
    ),
    "mean": lambda: Case(
        whole(),
        head=pooled(L.Dense(4, "tanh"), L.GlobalAveragePooling1D()),
        x=TOKENS[:4],
        front=[L.Embedding(10, 3, mask_zero=True)],
    ),
    "max": lambda: Case(
        L.Bidirectional(whole(L.GRU)), head=pooled(L.GlobalMaxPooling1D()), **words()
    ),
    "masked mean": lambda: Case(
        whole(),
        [L.Embedding(10, 3, mask_zero=True)],
        pooled(L.GlobalAveragePooling1D()),
        TOKENS[:4],
    ),
    "sum": lambda: Case(whole(), head=pooled(lambda y: ops.sum(y, axis=1)), **words(mask=False)),
    "attention": lambda: Case(whole(L.GRU), head=pooled(Attention()), **words()),
    "convolution after": lambda: Case(
        whole(), head=pooled(L.Conv1D(3, 2, padding="same"), L.GlobalMaxPooling1D())
    ),
}


# The cases that Keras's layers must run, since the kernels cannot.
UNCOMMON = {"own cell", "backwards", "bidirectional None", "many classes, masked"}
UNCOMMON |= {"mean", "attention", "convolution after"}


@pytest.fixture
def paths(monkeypatch, caplog):
    """Trace on the kernels if they fit, and by Keras. Neither may claim the model and be wrong."""

    def trace(model, x):
        backend, taken = adopt(model), {}
        with caplog.at_level(logging.DEBUG, "deepstate"):
            if backend.tracer(backend.prepare(x), "cpu").on_kernels(traced=True):
                taken["kernels"] = backend.trace(x, device="cpu")
        assert "do not fit" not in caplog.text
        monkeypatch.setattr(KerasTracer, "on_kernels", lambda self, traced: None)
        return taken | {"keras": backend.trace(x)}

    return trace


# Compiling takes seconds a case, and changes no line of ours that runs.
COMPILED_QUICKLY = ("masked words", "attention")
CASES = [pytest.param(name, name in COMPILED_QUICKLY) for name in LAST_STATE | OVER_TIME] + [
    pytest.param(name, True, marks=pytest.mark.slow)
    for name in LAST_STATE | OVER_TIME
    if name not in COMPILED_QUICKLY
]


@pytest.mark.parametrize(("name", "compiled"), CASES)
def test_every_step_matches_the_reference(name, compiled, lively, paths, request):
    if not compiled:
        request.getfixturevalue("uncompiled")
    case = (LAST_STATE | OVER_TIME)[name]()
    model = lively(case.model())
    expected, taken = [reference(case, row) for row in case.x], paths(model, case.x)
    first = next(iter(taken.values()))
    assert ("kernels" in taken) == (name not in UNCOMMON)
    for traces in taken.values():
        assert_traces(traces, expected)
        np.testing.assert_allclose(traces.states, first.states, atol=1e-4)


def masked_branches(steps, **settings):
    tokens = keras.Input((steps,), dtype="int32")
    x = L.Embedding(10, 3, mask_zero=True, **settings)(tokens)
    branches = [L.LSTM(4, **settings)(x), L.Bidirectional(L.GRU(4, **settings), **settings)(x)]
    return keras.Model(tokens, L.Dense(3, "softmax")(L.Concatenate()(branches)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("mixed_float16", 2e-2)])
def test_masked_branches_answer_as_without_their_padding(lively, own_output, dtype, tolerance):
    model, random = lively(masked_branches(12, dtype=dtype)), np.random.default_rng(0)
    x = random.integers(1, 10, (40, 12)) * (random.random((40, 12)) < random.random((40, 1)))
    traces = adopt(model).trace(x, device="cpu")
    packed = np.take_along_axis(x, np.argsort(x == 0, axis=1, kind="stable"), axis=1)
    assert traces.lengths.tolist() == np.maximum((x != 0).sum(axis=1), 1).tolist()
    np.testing.assert_allclose(traces.probabilities, own_output(model, x), atol=tolerance)
    again = adopt(model).trace(packed, device="cpu")
    np.testing.assert_allclose(traces.confidences, again.confidences, atol=tolerance)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="counts the steps of its loop")
def test_no_step_is_spent_on_padding_that_all_rows_have(lively, monkeypatch):
    backend, x = adopt(lively(masked_branches(20))), np.pad(TOKENS, ((0, 0), (7, 8)))
    backend.trace(x, device="cpu")  # The first trace is checked against the whole model.
    calls, call = [], L.LSTMCell.__call__
    monkeypatch.setattr(L.LSTMCell, "__call__", lambda *a, **k: calls.append(1) or call(*a, **k))
    backend.trace(x, device="cpu")
    assert len(calls) == 1 + STEPS  # One call shows the output's shape.


def on_prefixes(model, x, *sides):
    """For a one-directional model of any length, the trace is its answer on each prefix."""
    ends = range(1, x.shape[1] + 1)
    calls = ([x[:, :end], *sides] if sides else x[:, :end] for end in ends)
    return np.stack([number(model(keras.tree.map_structure(ops.array, c))) for c in calls], axis=1)


@pytest.mark.parametrize("classes", [3, 100])
@pytest.mark.usefixtures("uncompiled")
def test_side_inputs_initial_states_and_cell_states(lively, classes):
    x, side = keras.Input((None, 3), name="x"), keras.Input((4,), name="side")
    _, h, c = L.LSTM(4, return_state=True)(x, initial_state=[side, L.Dense(4)(side)])
    joined = L.Concatenate()([h, c, L.GRU(2)(x), L.Dense(2)(side)])
    model = lively(keras.Model([x, side], L.Dense(classes, "softmax")(joined)))
    extra = SERIES[:, :4, 0]
    traces = adopt(model).trace({"side": extra, "x": SERIES})
    assert_traces(traces, on_prefixes(model, SERIES, extra))


def test_attention_that_asks_with_the_state_and_a_second_output(lively):
    x = keras.Input((None, 3))
    sequence, state = L.GRU(4, return_sequences=True, return_state=True)(x)
    keys = L.Concatenate()([sequence, x])
    query = ops.expand_dims(L.Dense(7)(state), 1)
    context, weights = L.Attention()([query, keys], return_attention_scores=True)
    output = L.Dense(3, "softmax")(L.Flatten()(context))
    model = lively(keras.Model(x, [weights, output]))
    assert_traces(adopt(model).trace(SERIES), on_prefixes(keras.Model(x, output), SERIES))


def test_nested_models_pass_their_masks_on(lively):
    case = Case(L.LSTM(4), **words())
    inner = keras.Sequential([keras.Input((None, 3)), case.core])
    top = keras.Input((4,))
    nested = [keras.Sequential(case.front), inner, keras.Model(top, case.head[0](top))]
    model = lively(keras.Sequential([keras.Input((STEPS,)), *nested]))
    assert_traces(adopt(model).trace(TOKENS), [reference(case, row) for row in TOKENS])


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("steps", [1, None])
@pytest.mark.parametrize("head", [(3, "softmax"), (1, "sigmoid"), (3,)])
def test_an_answer_for_each_step_of_rows_that_have_one(lively, steps, head):
    model = lively(keras.Sequential([keras.Input((steps, 3)), whole(), L.Dense(*head)]))
    own = number(model(SERIES[:, :1]))[:, 0]
    expected = np.c_[1 - own, own] if head[0] == 1 else own if head[1:] else softmax(own)
    assert_traces(adopt(model).trace(SERIES[:, :1]), expected[:, None])


@pytest.mark.usefixtures("uncompiled")
def test_constant_initial_states_serve_any_count_of_rows(lively):
    def build(state):
        x = keras.Input((None, 3), batch_size=2)
        return lively(keras.Model(x, L.Dense(3, "softmax")(L.GRU(4)(x, initial_state=[state]))))

    model = build(ops.full((2, 4), 0.5))
    expected = [on_prefixes(model, SERIES[[row, row]])[0] for row in range(3)]
    assert_traces(adopt(model).trace(SERIES), expected)
    with pytest.raises(InputError, match="constant initial state that differs from row to row"):
        adopt(build(ops.eye(2, 4))).trace(SERIES)


def test_a_subclassed_model(lively):
    class Classifier(keras.Model):
        def __init__(self):
            super().__init__()
            self.gru, self.dense = L.GRU(4), L.Dense(3, "softmax")

        def call(self, x):
            return self.dense(self.gru(x))

    model = Classifier()
    model(SERIES)
    assert_traces(adopt(lively(model)).trace(SERIES), on_prefixes(model, SERIES))


def test_attention_built_for_one_length_sees_a_masked_prefix(lively):
    x = keras.Input((STEPS,))
    sequence = whole()(L.Embedding(10, 3, mask_zero=True)(x))
    context = Attention(STEPS)(sequence, mask=ops.not_equal(x, 0))
    model = lively(keras.Model(x, L.Dense(3, "softmax")(context)))
    full = TOKENS[1:2]
    prefixes = np.tril(np.repeat(full, STEPS, axis=0))
    assert_traces(adopt(model).trace(full), [number(model(prefixes))])


def test_a_flattening_head_sees_zeros_for_the_steps_to_come(lively):
    case = Case(whole(), head=pooled(L.Flatten()))
    model = lively(case.model())
    past = np.tri(STEPS, dtype=np.float32)[..., None]
    expected = [number(through(case.head, past * row)) for row in number(case.core(SERIES))]
    assert_traces(adopt(model).trace(SERIES), expected)


def test_a_stateful_layer_starts_each_row_afresh(lively):
    def build(stateful):
        stack = [L.GRU(4, stateful=stateful), L.Dense(3, "softmax")]
        return lively(keras.Sequential([keras.Input(batch_shape=(2, None, 3)), *stack]))

    plain = build(stateful=False)
    assert_traces(adopt(build(stateful=True)).trace(SERIES[:2]), on_prefixes(plain, SERIES[:2]))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow has strings")
def test_text_vectorization(lively):
    vectorizer = L.TextVectorization(vocabulary=list("abcdefgh"))
    case = Case(L.GRU(4), **words())
    lively(case.model())
    text = keras.Input((1,), dtype="string")
    model = keras.Model(text, through([vectorizer, *case.front, case.core, *case.head], text))
    texts = ["a b c", "h", "g, unknown f e d c b", "b a", "???"]
    expected = [reference(case, row) for row in number(vectorizer(texts))]
    traces = adopt(model).trace(texts, batch_size=2)
    assert_traces(traces, expected)
    for tokens in (traces.tokens, adopt(model).single_step_traces(texts).tokens):
        np.testing.assert_array_equal(tokens, number(vectorizer(texts)))
    for gap in (None, float("nan")):
        with pytest.raises(InputError, match="no text in rows 0, 2"):
            adopt(model).trace([gap, "a b", gap])


@pytest.mark.slow
@pytest.mark.parametrize("head", [None, L.GlobalAveragePooling1D])
def test_thousands_of_steps(lively, head):
    x = np.random.default_rng(0).normal(size=(2, 2000, 3)).astype(np.float32)
    stack = [L.GRU(4, return_sequences=bool(head)), *([head()] if head else [])]
    model = lively(keras.Sequential([keras.Input((None, 3)), *pooled(*stack)]))
    traces = adopt(model).trace(x)
    assert traces.lengths.tolist() == [2000, 2000]
    early = number(model(x[:, :200]))
    np.testing.assert_allclose(traces.confidences[:, 199], early.max(axis=1), atol=1e-4)
