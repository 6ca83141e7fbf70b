"""Write a module as an ONNX graph that takes its rows first and gives its scores alone."""

import io
import warnings

import numpy as np
import torch
from torch import Tensor, nn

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

    def forward(self, *tensors: Tensor) -> Tensor:
        return self._calling(self.module, dict(zip(self._names, tensors, strict=True)))


def onnx_graph(module: nn.Module, session: Session) -> bytes:
    """For inputs like those of `session`, of any count of rows and of steps."""
    assert isinstance(session.engine, TorchEngine)
    calling, module = session.engine.calling, private_copy(module).cpu().float().eval()
    rows = session.longest_first(np.arange(len(session.inputs)))
    tensors = to_tensors(session.batch(np.resize(rows[:1], calling.rows or 2)), module)
    steps = next((x.shape[1] for x in tensors.values() if x.ndim > 1), None)
    axes = {
        name: ({} if calling.rows else {0: "rows"})
        | ({1: "steps"} if x.shape[1:2] == (steps,) else {})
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
            f"PyTorch cannot write this module as ONNX ({gist(error)}). Export it without "
            "--format onnx."
        ) from error
    return buffer.getvalue()
