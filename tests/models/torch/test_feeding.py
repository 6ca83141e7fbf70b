"""What a module's signature does not say: the answers must be its own, for each row alone."""

import io

import numpy as np
import onnx
import pytest

import deepstate
from deepstate.errors import InputError
from tests.models.torch.modules import UNITS, Reader, own, sentences, torch

pytestmark = pytest.mark.filterwarnings("ignore")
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
