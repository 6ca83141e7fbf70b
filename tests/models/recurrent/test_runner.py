"""The fast path against a plain reference, which runs one row at a time in float64."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepstate.errors import InputError
from deepstate.models.batches import Method
from deepstate.models.recurrent import kernels
from deepstate.models.recurrent.network import Cell, Dense, Layer, Network
from deepstate.models.recurrent.runner import Runner
from deepstate.models.recurrent.weights import widen
from deepstate.selection.traces import ARRAYS, Traces
from tests.support.traces import assert_traces

FUNCTIONS = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
}
MERGES = {
    "concat": lambda parts: np.concatenate(parts, axis=-1),
    "sum": lambda parts: np.sum(parts, axis=0),
    "ave": lambda parts: np.mean(parts, axis=0),
    "mul": lambda parts: np.prod(parts, axis=0),
}


def step(cell, x, h, c):
    squash, gate = FUNCTIONS[cell.activation], FUNCTIONS[cell.gate_activation]
    given, held = x @ cell.kernel + cell.bias, h @ cell.recurrent_kernel + cell.recurrent_bias
    if cell.kind == "rnn":
        return squash(given + held), c
    if cell.kind == "lstm":
        i, f, g, o = np.split(given + held, 4)
        c = gate(f) * c + gate(i) * squash(g)
        return gate(o) * squash(c), c
    z, r, _ = np.split(gate(given + held), 3)
    third = slice(2 * len(h), None)
    before = (r * h) @ cell.recurrent_kernel + cell.recurrent_bias
    candidate = squash(given[third] + (r * held[third] if cell.reset_after else before[third]))
    return z * h + (1 - z) * candidate, c


def reference(network, row, real):
    """(real steps, classes)."""
    x = row if network.embedding is None else network.embedding[row]
    between = np.maximum.accumulate(real) & np.maximum.accumulate(real[::-1])[::-1]
    shown = real if network.layers[-1].masked else between
    for layer in network.layers:
        outputs, states = [], []
        for cell in layer.cells:
            h = c = np.zeros(len(cell.recurrent_kernel))
            output, seen = np.zeros((len(x), len(h))), []
            for t in range(len(x))[:: -1 if cell.backwards else 1]:
                if real[t] or not layer.masked:
                    h, c = step(cell, x[t], h, c)
                output[t] = h * (real[t] or layer.holds or not layer.masked)
                seen += [h] * int(shown[t])
            outputs.append(output)
            states.append([*seen[:-1], h])
        x, read = MERGES[layer.merge](outputs), MERGES[layer.merge](states)
    if network.reads != "state":
        pool = {"last": lambda y, _: y[-1], "mean": np.mean, "sum": np.sum, "max": np.max}
        ends = [*(np.flatnonzero(shown)[:-1] + 1), len(real)]
        prefixes = [x[:end][real[:end] | network.reads_padding] for end in ends]
        nothing = x[0] * (network.reads == "last")
        read = np.array([pool[network.reads](y, 0) if len(y) else nothing for y in prefixes])
    for part in network.head:
        dense = isinstance(part, Dense)
        read = FUNCTIONS[part.activation](read @ part.kernel + part.bias) if dense else part(read)
    if read.shape[1] == 1:
        read = np.c_[0 * read if network.softmax else 1 - read, read]
    return np.exp(read) / np.exp(read).sum(axis=1, keepdims=True) if network.softmax else read


def random_case(seed, rows=7):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def weights(*shape):
        return random.normal(0, shape[0] ** -0.5, shape)

    steps, width = pick(1, 2, 6), pick(1, 3, 17)
    real = random.random((rows, steps)) < pick(0.6, 1)
    embedding = pick(None, random.normal(size=(9, width)))
    inputs = random.normal(size=(rows, steps, width))
    if embedding is not None:
        inputs = np.where(real, random.integers(1, 9, real.shape), pick(0, 3))
    layers = []
    for _ in range(pick(1, 1, 2)):
        kind, units = pick("lstm", "gru", "rnn"), pick(2, 16, 37)
        columns = units * {"lstm": 4, "gru": 3, "rnn": 1}[kind]
        functions = pick("tanh", "tanh", "relu", "linear"), pick("sigmoid", "hard_sigmoid")
        shapes = (width, columns), (units, columns), (columns,), (columns,)
        cells = [
            Cell(kind, *(weights(*x) for x in shapes), backwards, *functions, pick(True, False))
            for backwards in pick([False], [True], [False, True])
        ]
        layers.append(Layer(cells, pick(True, False), pick(True, False), pick(*MERGES)))
        width = units * (len(cells) if layers[-1].merge == "concat" else 1)
    classes, softmax = pick(1, 3, 16, 70), pick(True, True, False)
    head = [
        Dense(weights(width, 19), weights(19), pick(*FUNCTIONS)),
        *pick([], [np.sin]),
        Dense(weights(19, classes), weights(classes), "linear" if softmax else "sigmoid"),
        *pick([], [np.abs]),
    ]
    reads = pick("state", "state", "state", "last", "mean", "sum", "max")
    return Network(layers, head, embedding, softmax, reads, pick(True, False)), inputs, real


def trace(network, inputs, real=None, batch_size=1000):
    runner = Runner(network)

    def run(rows):
        return runner.run(inputs[rows], None if real is None else real[rows], traced=True)

    fields = Method(run, batch_size, threads=2).on(np.arange(len(inputs)))
    return Traces(**fields, tokens=np.zeros((len(inputs), 0), np.int32), device="cpu")


def predict(network, inputs, real=None):
    return Runner(network).run(inputs, real, traced=False)["probabilities"]


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_every_step_matches_the_reference(seed):
    network, inputs, real = random_case(seed)
    traces = trace(network, inputs, real)
    assert_traces(traces, [reference(network, *row) for row in zip(inputs, real, strict=True)])
    np.testing.assert_array_equal(predict(network, inputs, real), traces.probabilities)


@given(st.integers(0, 10**6))
def test_a_row_has_the_same_bits_in_any_batch(seed):
    network, inputs, real = random_case(seed, rows=110)
    whole, parts = (trace(network, inputs, real, size) for size in (110, 13))
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(whole, name), getattr(parts, name))


def plain(embedding=None):
    cell = Cell("rnn", np.ones((2, 2)), np.eye(2))
    return Network([Layer([cell])], [Dense(np.array([[1.0, 2, 2], [0, 0, 0]]))], embedding)


def test_an_embedding_too_large_to_fold(monkeypatch):
    network, ids = plain(np.random.default_rng(0).normal(size=(5, 2))), np.array([[0, 0, 4, 1]])
    folded = trace(network, ids, ids != 0)
    monkeypatch.setattr("deepstate.models.recurrent.directions._LARGEST_TABLE", 0)
    np.testing.assert_array_equal(trace(network, ids, ids != 0).support, folded.support)


def test_ties_go_to_the_first_class_and_nan_shows():
    traces = trace(plain(), np.array([[[1.0, 1]], [[0, 0]], [[np.nan, 0]]]))
    assert traces.labels[:2, 0].tolist() == [1, 0]
    assert np.isnan(traces.probabilities).all(axis=1).tolist() == [False, False, True]


def test_small_probabilities_keep_their_digits():
    logits = np.linspace(-60, 0, 1000)
    network = replace(plain(), head=[Dense(np.zeros((2, 1000)), logits)])
    expected = np.exp(logits.astype("f").astype(float))
    found = predict(network, np.zeros((1, 1, 2)))[0]
    np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-6)


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_quick_gates_match_the_true_ones(name):
    x = np.r_[np.linspace(-30, 30, 100_001), -np.inf, np.inf, np.nan].astype(np.float32)
    found = widen(x[None])
    kernels.activate(kernels.ACTIVATIONS.index(name), found)
    np.testing.assert_allclose(found[0, : len(x)], FUNCTIONS[name](x.astype(float)), 0, 5e-7)


def test_inputs_that_would_be_read_out_of_bounds_are_refused():
    with pytest.raises(InputError, match=r"shape \(4, 2\), not \(4, 3\)"):
        trace(plain(), np.zeros((1, 4, 3)))
    with pytest.raises(InputError, match="ids from -1 to 5"):
        trace(plain(np.eye(2)), np.array([[-1, 5]]))
