"""Write a module as an ONNX graph that takes its rows first and gives its `scores`."""

import io
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode

from deepstate.errors import DeepStateError
from deepstate.models.errors import gist
from deepstate.models.generic.tracer import EngineTracer
from deepstate.models.onnx.graph import RECURRENT
from deepstate.models.onnx_nodes import OPSET
from deepstate.models.torch.calling import Calling, private_copy, to_tensors
from deepstate.models.torch.engine import TorchEngine


class _Traceable(TorchFunctionMode):  # type: ignore[misc]
    """Common idioms that the exporter would take for constants, put in words that it follows."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        x: Any = args[0] if args else None
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name
        if name in ("data", "numpy", "tolist") and x.ndim == 1 and not x.is_floating_point():
            return x  # Lengths on their way to be packed.
        if name == "as_tensor" and isinstance(x, list) and x and isinstance(x[0], Tensor):
            return torch.stack(x)
        result = func(*args, **kwargs or {})
        if name.endswith(("max_pool1d", "avg_pool1d")) and result.shape[-1] == 1:
            whole = x.amax(-1, keepdim=True) if "max" in name else x.mean(-1, keepdim=True)
            return whole if torch.allclose(whole, result, 1e-4, 1e-6) else result
        return result


class _Served(nn.Module):  # type: ignore[misc]
    def __init__(self, module: nn.Module, calling: Calling, names: list[str], helped: bool) -> None:
        super().__init__()
        self.module, self._calling, self._names, self._helped = module, calling, names, helped

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        # The exporter crashes on a packed sequence whose steps nothing reads, so they are returned.
        unpacked = []

        def keep(layer: nn.Module, given: Any, output: Any) -> None:
            if isinstance(output[0], PackedSequence):
                unpacked.append(pad_packed_sequence(output[0])[0])

        for part in self.module.modules():
            if isinstance(part, nn.RNNBase):
                part.register_forward_hook(keep)
        with _Traceable() if self._helped else nullcontext():
            scores = self._calling(self.module, dict(zip(self._names, tensors, strict=True)))
        return scores, *unpacked


def onnx_graphs(module: nn.Module, tracer: EngineTracer) -> Iterator[bytes]:
    """For inputs like those of `tracer`: of any size, and then with some sizes fixed.

    Where a module calls len() on a tensor, the exporter takes the result for a constant.
    """
    for free in (["rows", "steps"], ["steps"], ["rows"], []):
        try:
            graph = _graph(module, tracer, free, helped=True)
        except DeepStateError:  # The module may need a true list or array.
            graph = _graph(module, tracer, free, helped=False)
        yield _with_long_lengths(graph)


def _with_long_lengths(graph: bytes) -> bytes:
    """The exporter gives unpacked lengths the 32 bits of a recurrent node's, where 64 are due."""
    model = onnx.load_from_string(graph)
    nodes = list(model.graph.node)
    short = {node.input[4] for node in nodes if node.op_type in RECURRENT and node.input[4:]} - {""}
    del model.graph.node[:]
    for node in nodes:
        for place, name in enumerate(node.input):
            if name in short and node.op_type not in RECURRENT:
                node.input[place] = f"{name}/long"
        model.graph.node.append(node)
        for name in short.intersection(node.output):
            cast = onnx.helper.make_node(
                "Cast", [name], [f"{name}/long"], to=onnx.TensorProto.INT64
            )
            model.graph.node.append(cast)
    return bytes(model.SerializeToString())


def _graph(module: nn.Module, tracer: EngineTracer, free: list[str], helped: bool) -> bytes:
    assert isinstance(tracer.engine, TorchEngine)
    calling, module = tracer.engine.calling, private_copy(module).cpu().float().eval()
    rows = tracer.longest_first(np.arange(len(tracer.inputs)))
    tensors = to_tensors(tracer.batch(np.resize(rows[:1], calling.rows or 2)), module)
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
                _Served(module, calling, list(tensors), helped).eval(),
                tuple(tensors.values()),
                buffer,
                input_names=list(tensors),
                output_names=["scores"],
                dynamic_axes=axes | {"scores": {0: "rows"}},
                opset_version=OPSET,
                dynamo=False,  # The newer exporter takes no packed sequence.
            )
    except Exception as error:
        raise DeepStateError(
            f"PyTorch cannot write this module as ONNX ({gist(error)})."
        ) from error
    return buffer.getvalue()
