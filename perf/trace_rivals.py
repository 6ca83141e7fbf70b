"""A Keras subject's weights in PyTorch and in ONNX Runtime, for perf/trace_speed.py.

Each gives the final output alone, written as its users would write it.
"""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import nn

from deepstate.models.recurrent.network import Dense, Network

Array = NDArray[Any]
Predict = Callable[[Array], Array]


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self, network: Network) -> None:
        super().__init__()
        ((layer,), table) = network.layers, network.embedding
        first = layer.cells[0]
        self.embedding = nn.Identity()
        if table is not None:
            self.embedding = nn.Embedding.from_pretrained(torch.tensor(table))
        self.rnn = (nn.LSTM if first.kind == "lstm" else nn.GRU)(
            len(first.kernel),
            len(first.recurrent_kernel),
            batch_first=True,
            bidirectional=len(layer.cells) == 2,
        )
        order = [0, 1, 2, 3] if first.kind == "lstm" else [1, 0, 2]
        for cell, weights in zip(layer.cells, self.rnn.all_weights, strict=True):
            given = cell.kernel, cell.recurrent_kernel, cell.bias, cell.recurrent_bias
            for weight, array in zip(weights, given, strict=True):
                gates = np.split(np.zeros(len(weight)) if array is None else array.T, len(order))
                weight.data.copy_(torch.tensor(np.concatenate([gates[n] for n in order])))
        self.head = nn.Sequential()
        for dense in network.head:
            assert isinstance(dense, Dense)
            linear = nn.Linear(*dense.kernel.shape)
            linear.weight.data.copy_(torch.tensor(dense.kernel.T))
            linear.bias.data.copy_(torch.tensor(dense.bias))
            self.head.extend([linear, nn.ReLU() if dense.activation == "relu" else nn.Softmax(1)])

    def forward(self, x: Any) -> Any:
        _, state = self.rnn(self.embedding(x))
        h = state[0] if isinstance(state, tuple) else state
        return self.head(torch.cat([h[0], h[1]], dim=1) if self.rnn.bidirectional else h[0])


def as_onnx(module: Classifier, example: Array) -> bytes:
    file, rows = io.BytesIO(), {"x": {0: "rows"}}
    with warnings.catch_warnings(action="ignore"):
        arguments = (torch.from_numpy(example),)
        torch.onnx.export(
            module, arguments, file, input_names=["x"], dynamic_axes=rows, dynamo=False
        )
    return file.getvalue()


def in_pytorch(module: Classifier, threads: int, device: str) -> Predict:
    def predict(batch: Array) -> Array:
        torch.set_num_threads(threads)
        with torch.inference_mode():
            return np.asarray(module(torch.from_numpy(batch).to(device)).cpu())

    return predict


def in_onnx_runtime(graph: bytes, threads: int) -> Predict:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda batch: np.asarray(session.run(None, {"x": batch})[0])
