"""Write a module as an ONNX graph that takes its rows first and gives its `scores`."""

import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from deepstate.errors import DeepStateError
from deepstate.models.errors import gist
from deepstate.models.generic.session import Session
from deepstate.models.torch.calling import Calling, private_copy, to_tensors
from deepstate.models.torch.engine import TorchEngine

_OPSET = 17


class _Served(nn.Module):  # type: ignore[misc]
    def __init__(self, module: nn.Module, calling: Calling, names: list[str]) -> None:
        super().__init__()
        self.module, self._calling, self._names = module, calling, names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        # The exporter crashes on a packed sequence whose steps nothing reads, so they are returned.
        unpacked = []

        def keep(layer: nn.Module, given: Any, output: Any) -> None:
            if isinstance(output[0], PackedSequence):
                unpacked.append(pad_packed_sequence(output[0])[0])

        for part in self.module.modules():
            if isinstance(part, nn.RNNBase):
                part.register_forward_hook(keep)
        return self._calling(self.module, dict(zip(self._names, tensors, strict=True))), *unpacked


def onnx_graphs(module: nn.Module, session: Session) -> Iterator[bytes]:
    """For inputs like those of `session`: of any size, and then with some sizes fixed.

    Where a module calls len() on a tensor, the exporter takes the result for a constant.
    """
    for free in (["rows", "steps"], ["steps"], ["rows"], []):
        yield _graph(module, session, free)


def _graph(module: nn.Module, session: Session, free: list[str]) -> bytes:
    assert isinstance(session.engine, TorchEngine)
    calling, module = session.engine.calling, private_copy(module).cpu().float().eval()
    rows = session.longest_first(np.arange(len(session.inputs)))
    tensors = to_tensors(session.batch(np.resize(rows[:1], calling.rows or 2)), module)
    steps = next((x.shape[1] for x in tensors.values() if x.ndim > 1), None)
    axes = {
        name: ({0: "rows"} if "rows" in free and not calling.rows else {})
        | ({1: "steps"} if "steps" in free and x.shape[1:2] == (steps,) else {})
        for name, x in tensors.items()
    }
    buffer = io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # What they fear, the export's check looks for.
            torch.onnx.export(
                _Served(module, calling, list(tensors)).eval(),
                tuple(tensors.values()),
                buffer,
                input_names=list(tensors),
                output_names=["scores"],
                dynamic_axes=axes | {"scores": {0: "rows"}},
                opset_version=_OPSET,
                dynamo=False,  # The newer exporter takes no packed sequence.
            )
    except Exception as error:
        raise DeepStateError(
            f"PyTorch cannot write this module as ONNX ({gist(error)})."
        ) from error
    return buffer.getvalue()
