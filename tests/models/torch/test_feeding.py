"""What a module's signature does not say: the answers must be its own, for each row alone."""

import io
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import deepstate
from deepstate.errors import InputError
from deepstate.models.generic.outputs import OutputActivation
from deepstate.models.onnx.writing import with_probabilities
from deepstate.models.torch.calling import Calling, arguments, to_tensors
from tests.models.torch.modules import UNITS, Reader, own, pack, sentences, torch, unpack

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.xdist_group("torch"),
]
IDS, LENGTHS = sentences()


def graph_of(module, folder, **inputs):
    tensors = tuple(torch.as_tensor(x) for x in inputs.values())
    axes = {name: {0: "rows"} for name, x in inputs.items() if np.shape(x)[:1] == (len(IDS),)}
    buffer = io.BytesIO()
    torch.onnx.export(
        module.eval(), tensors, buffer, dynamo=False, input_names=list(inputs), dynamic_axes=axes
    )
    onnx.save(onnx.load_from_string(buffer.getvalue()), folder / "model.onnx")
    return deepstate.load_model(folder / "model.onnx")


class Mixing(Reader):
    def __init__(self, fault):
        super().__init__(bidirectional=True)
        self.fault = fault

    def forward(self, text):
        if self.fault == "sorts":
            text = text[(text != 0).sum(1).argsort(descending=True)]
        y, h = self.rnn(self.words(text))
        if self.fault == "view":
            return self.out(h.reshape(-1, 2 * UNITS))
        scores = self.out(y.mean(1))
        return scores.log_softmax(0) if self.fault == "dim=0" else scores


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("fault", ["view", "sorts"])
def test_rows_that_mix_in_a_batch_are_run_alone(fault, as_graph, tmp_path):
    module = Mixing(fault)
    model = graph_of(module, tmp_path, text=IDS) if as_graph else module
    expected = np.vstack([own(module, row[None]) for row in IDS])
    np.testing.assert_allclose(deepstate.trace(model, IDS).probabilities, expected, atol=1e-5)


def test_a_softmax_over_the_rows_is_refused(tmp_path):
    with pytest.raises(InputError, match="other rows of its batch"):
        deepstate.trace(Mixing("dim=0"), IDS)
    with pytest.raises(InputError, match="other rows of its batch"):
        graph_of(Mixing("dim=0"), tmp_path, text=IDS)


class Masked(Reader):
    """`use` says where the mask acts, and `on_padding` which way round it is."""

    def __init__(self, use, on_padding):
        super().__init__(bidirectional=True)
        self.use, self.on_padding = use, on_padding

    def forward(self, x, x_mask):
        if self.use == "arithmetic":
            real = 1 - x_mask if self.on_padding else 1 - (1 - x_mask)
        else:
            real = ~x_mask if self.on_padding else x_mask
        if self.use == "lengths":
            return super().forward(x, real.sum(1))
        if self.use == "inputs":
            return self.out(self.rnn(self.words(x) * real[..., None])[0].mean(1))
        y = self.rnn(self.words(x))[0]
        weights = self.query(y)[..., 0].masked_fill(real == 0, -np.inf).softmax(1)
        return self.out((y * weights[..., None]).sum(1))


@pytest.mark.parametrize("on_padding", [False, True])
@pytest.mark.parametrize("use", ["attention", "arithmetic", "lengths", "inputs"])
def test_a_mask_is_made_the_way_round_that_the_module_takes_it(use, on_padding):
    module, mask = Masked(use, on_padding), (IDS == 0) == on_padding
    mask = mask.astype(np.float32) if use == "arithmetic" else mask
    for inputs in (IDS, (IDS, mask)):
        traces = deepstate.trace(module, inputs)
        np.testing.assert_allclose(traces.probabilities, own(module, IDS, mask), atol=1e-5)
        assert traces.lengths.tolist() == LENGTHS.tolist()


@pytest.mark.parametrize("on_padding", [False, True])
@pytest.mark.parametrize("by_row", [False, True])
def test_the_same_where_packing_already_hides_the_padding(on_padding, by_row):
    class Packed(Reader):
        def forward(self, x, lengths, mask):
            packed = pack(self.words(x), lengths, batch_first=True, enforce_sorted=False)
            y = unpack(self.rnn(packed)[0], batch_first=True, total_length=x.size(1))[0]
            y = y.view(1, -1, UNITS) if by_row else y
            weights = self.query(y)[..., 0].masked_fill(mask == on_padding, -1e9).softmax(1)
            return self.out((y * weights[..., None]).sum(1))

    mask = (IDS == 0) == on_padding
    expected = [own(Packed(), IDS[[n]], LENGTHS[[n]], mask[[n]])[0] for n in range(len(IDS))]
    np.testing.assert_allclose(deepstate.trace(Packed(), IDS).probabilities, expected, atol=1e-5)


def test_the_same_for_a_graph_and_for_rows_with_no_padding(tmp_path):
    module, full = Masked("attention", True), np.maximum(IDS, 1)
    graph = graph_of(module, tmp_path, x=IDS, x_mask=IDS == 0)
    np.testing.assert_allclose(graph.predict(full), own(module, full, full == 0), atol=1e-5)


def test_a_mask_that_hides_nothing_is_asked_for():
    class Weighing(Reader):
        def forward(self, x, mask):
            return self.out((self.rnn(self.words(x))[0] * (9 + mask[..., None]) / 9).mean(1))

    with pytest.raises(InputError, match="mask, is true on the real steps or on the padding"):
        deepstate.trace(Weighing(), IDS)
    assert len(deepstate.trace(Weighing(), (IDS, IDS != 0))) == len(IDS)


class Deployed(Reader):
    def __init__(self, end):
        super().__init__()
        self.end = end

    def forward(self, threshold, text):
        return self.end(self.out(self.rnn(self.words(text))[1][-1]).softmax(1), threshold)


ENDS = {
    "abstains": lambda p, least: torch.where(p.max(1)[0] > least, p.argmax(1), -1),
    "zeroes": lambda p, least: (p * (p > least)).argmax(1),
    "rival class": lambda p, least: torch.cat([p, least.expand(p.size(0), 1)], 1).argmax(1),
    "confidence": lambda p, least: (p.amax(1), p.argmax(1), p.amax(1) > least),
}


@pytest.mark.parametrize("threshold", [np.float32(0.5), np.float32([0.5])])
@pytest.mark.parametrize("end", ENDS)
def test_a_graph_with_a_threshold_gives_the_scores_before_it(end, threshold, tmp_path):
    graph = graph_of(Deployed(ENDS[end]), tmp_path, threshold=threshold, text=IDS)
    expected = own(Deployed(lambda p, least: p.log()), threshold, IDS)
    np.testing.assert_allclose(deepstate.trace(graph, IDS).probabilities, expected, atol=1e-5)
    served = with_probabilities(graph.graph, graph.layout, OutputActivation("probabilities"))
    session = onnxruntime.InferenceSession(served.SerializeToString())
    np.testing.assert_allclose(session.run(None, {"text": IDS})[0], expected, atol=1e-5)


def test_a_scalar_that_the_scores_need_is_named(tmp_path):
    class Tempered(Reader):
        def forward(self, text, temperature):
            return self.out(self.rnn(self.words(text))[1][-1] / temperature)

    with pytest.raises(InputError, match="depend on temperature"):
        graph_of(Tempered(), tmp_path, text=IDS, temperature=np.float32(2))


def test_lengths_that_are_moved_to_the_device_still_pack():
    module = Reader("mean").eval()
    calling = Calling(arguments(module), lengths_on_device=True)
    with torch.no_grad():
        scores = calling(module, to_tensors({"text": IDS, "text_lengths": LENGTHS}, module))
    np.testing.assert_allclose(scores.softmax(1), own(module, IDS, LENGTHS), atol=1e-6)


CASES = [
    "lightning_loss_weights",
    "mask_true_on_padding",
    "rows_mix_in_batch",
    "vocabulary_id_first",
    "vocabulary_split_on_spaces",
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_reported_models_get_their_own_scores(case, shared, cli, tmp_path, monkeypatch):
    folder = shared / "inputs" / case
    monkeypatch.chdir(folder)
    command = json.loads((folder / "case.json").read_text())["command"].split()
    assert cli(*command[1:-1], tmp_path / "picks.csv").status == 0
    scores = pd.read_csv(tmp_path / "picks.csv", index_col="id")["score"]
    expected = pd.read_csv("expected.csv", index_col="id")["gini"]
    np.testing.assert_allclose(scores[expected.index], expected, atol=1e-4)
