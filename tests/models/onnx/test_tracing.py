import io
import logging
import warnings

import numpy as np
import pytest

import deepstate
from deepstate.errors import InputError
from deepstate.models.generic import tracer
from tests.models.torch.modules import (
    STEPS,
    UNITS,
    Reader,
    Sentiment,
    Tagged,
    TimeFirst,
    last_output,
    nn,
    sentences,
    series,
    torch,
)

onnx = pytest.importorskip("onnx")
X, (IDS, LENGTHS) = series(), sentences()


@pytest.fixture
def exported(tmp_path):
    def export(module, *example, rows_axis=None, **settings):
        example = tuple(x if isinstance(x, tuple) else torch.as_tensor(x) for x in example)
        if rows_axis is not None:
            names = [f"in{number}" for number in range(len(example))]
            axes = {name: {rows_axis if name == "in0" else 0: "rows"} for name in names}
            settings |= {"input_names": names, "dynamic_axes": axes}
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(module.eval(), example, buffer, dynamo=False, **settings)
        (tmp_path / "graph.bin").write_bytes(buffer.getvalue())
        return deepstate.load_model(tmp_path / "graph.bin")

    return export


def assert_same(traces, expected):
    for name in ("probabilities", "lengths", "confidences", "support", "movement", "tokens"):
        assert np.allclose(getattr(traces, name), getattr(expected, name), atol=1e-4), name


MODULES = {
    "stacked": lambda: Tagged(last_output, num_layers=2),
    "both ways": lambda: Tagged(lambda y, h: torch.cat([h[0], h[1]], 1), "GRU", bidirectional=True),
    "cell state": lambda: Tagged(lambda y, s: s[1][-1], end=lambda x: x.softmax(1)),
    "mean": lambda: Tagged(lambda y, s: y.mean(1), "RNN", nonlinearity="relu"),
    "sigmoid": lambda: Tagged(last_output, classes=1, end=lambda x: x.sigmoid().squeeze(1)),
    "logit": lambda: Tagged(last_output, classes=1, end=lambda x: x / 9 + 0.5),
}


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("rows_axis", [0, None])
def test_a_graph_traces_as_its_module_does(exported, name, rows_axis):
    module = MODULES[name]()
    graph = exported(module, X[:2], rows_axis=rows_axis)
    assert_same(deepstate.trace(graph, X), deepstate.trace(module, X))


@pytest.mark.parametrize("rows", [1, 7])
def test_a_batch_size_that_is_built_in_is_kept_to(exported, rows):
    module = Tagged(lambda y, s: y[:, -1].reshape(rows, UNITS))
    graph = exported(module, X[:rows])
    assert graph.layout.rows == rows
    assert_same(deepstate.trace(graph, X), deepstate.trace(Tagged(last_output), X))


@pytest.mark.parametrize("rows_axis", [1, None])
def test_time_first(exported, rows_axis):
    module = Tagged(last_output, batch_first=False)
    graph = exported(module, X[:4].swapaxes(0, 1), rows_axis=rows_axis)
    for inputs in (X, X.swapaxes(0, 1)):
        assert_same(deepstate.trace(graph, inputs), deepstate.trace(module, X))


@pytest.mark.parametrize(
    "module",
    [Reader("gather", bidirectional=True), Reader("mean"), Reader("gather", packs=False)],
)
def test_lengths_as_a_further_input(exported, module):
    order = np.argsort(-LENGTHS)[:2]
    graph = exported(module, IDS[order], LENGTHS[order], rows_axis=0)
    expected = deepstate.trace(module, (IDS, LENGTHS))
    assert_same(deepstate.trace(graph, [IDS, LENGTHS]), expected)
    assert_same(deepstate.trace(graph, {"in1": LENGTHS, "in0": IDS}), expected)
    if module.packs:
        assert_same(deepstate.trace(graph, IDS), expected)


def test_time_first_with_lengths_that_have_no_telling_name(exported):
    module, axes = TimeFirst(), {"a": {0: "steps", 1: "rows"}, "b": {0: "rows"}}
    graph = exported(module, IDS.T, LENGTHS, input_names=["a", "b"], dynamic_axes=axes)
    assert_same(deepstate.trace(graph, (IDS, LENGTHS)), deepstate.trace(module, (IDS, LENGTHS)))


def test_first_states_as_further_inputs_start_from_zeros(exported):
    module = Sentiment()
    graph = exported(module, IDS[:3], module.init_hidden(3))
    assert_same(deepstate.trace(graph, IDS), deepstate.trace(module, IDS))
    states = [np.random.default_rng(n).random((2, len(IDS), UNITS), "f") for n in (0, 1)]
    with torch.no_grad():
        chances = module(torch.tensor(IDS), tuple(map(torch.tensor, states)))[0]
    assert np.allclose(graph.predict((IDS, *states))[:, 1], chances, atol=1e-5)


class WithSide(Tagged):
    def forward(self, x, side):
        return self.out(torch.cat([self.rnn(x)[0][:, -1], side], 1))


def test_a_side_input_and_an_argmax_at_the_end(exported):
    module, side = WithSide(None, width=UNITS + 2), series(seed=1)[:, 0, :2]
    assert_same(
        deepstate.trace(exported(module, X[:2], side[:2]), (X, side)),
        deepstate.trace(module, (X, side)),
    )
    graph = exported(Tagged(last_output, end=lambda x: x.argmax(1)), X[:1])
    picked = [deepstate.select(m, X, 5, "deepstate").indices for m in (graph, Tagged(last_output))]
    assert picked[0].tolist() == picked[1].tolist()


def test_what_is_no_fitting_graph_is_explained(exported, tmp_path):
    graph = exported(Tagged(last_output), X[:2])
    with pytest.raises(InputError, match=rf"rows of shape \({STEPS}, 5\).*\(4, 5\)"):
        deepstate.trace(graph, X[:, :4])
    path = tmp_path / "graph.bin"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="cut short"):
        deepstate.load_model(path)
    with pytest.raises(InputError, match="no classifier"):
        exported(Tagged(lambda y, s: y), X[:2])
    flat = exported(nn.Sequential(nn.Flatten(), nn.Linear(45, 3)), X[:2])
    assert deepstate.select(flat, X, 3).strategy == "gini"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stacked", "both ways", "mean", "sigmoid"])
def test_a_common_shape_takes_the_fast_path(exported, name, monkeypatch, caplog):
    module = MODULES[name]()
    expected = deepstate.trace(module, X)
    monkeypatch.setattr(tracer, "KERNELS_FROM", 0)
    caplog.set_level(logging.DEBUG, tracer.log.name)
    assert_same(deepstate.trace(exported(module, X[:1]), X), expected)
    assert "runs on the kernels" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_a_graph_from_tf2onnx_traces_as_its_keras_model_does(masked):
    """The converter writes an LSTM node for the one, and a loop for the other."""
    pytest.importorskip("tf2onnx")
    import keras

    from deepstate.models.keras.inputs import prepare
    from deepstate.models.keras.io.converting import onnx_graph

    keras.utils.set_random_seed(0)
    rows, layers = IDS if masked else X, keras.layers
    front = [layers.Embedding(30, 4, mask_zero=True)] * masked
    model = keras.Sequential(
        [keras.Input(rows.shape[1:]), *front, layers.LSTM(4), layers.Dense(3, "softmax")]
    )
    graph = onnx_graph(model, prepare(model, rows))
    assert_same(deepstate.trace(graph, rows), deepstate.trace(model, rows))
