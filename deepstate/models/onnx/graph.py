"""Read an ONNX graph, and run any part of it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, inliner, numpy_helper

from deepstate.models.inputs import Array

RECURRENT = ("LSTM", "GRU", "RNN")
# These move or pick numbers, and compute none.
_MOVES = (
    *("Cast", "Dropout", "Expand", "Flatten", "Gather", "Identity", "If", "Reshape", "Slice"),
    *("Split", "Squeeze", "Transpose", "Unsqueeze"),
)


@dataclass(frozen=True)
class Input:
    """`shape` has None for an axis of any size."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = inliner.inline_local_functions(model) if model.functions else model
        graph = self.model.graph
        self.nodes = list(graph.node)
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [_input(value) for value in graph.input if value.name not in self._stored]
        self.outputs = [value.name for value in graph.output]

    def upstream(self, names: Iterable[str], given: Collection[str] = ()) -> list[Any]:
        """The nodes that compute these values from the inputs and those `given`, in order."""
        wanted, found = set(names), []
        for node in reversed(self.nodes):
            if any(name and name in wanted and name not in given for name in node.output):
                found.append(node)
                wanted.update(_reads(node))
        return found[::-1]

    def inputs_of(self, names: Sequence[str]) -> list[Input]:
        """Those that these values are computed from."""
        read = {*names, *(name for node in self.upstream(names) for name in _reads(node))}
        return [value for value in self.inputs if value.name in read]

    def origin(self, name: str) -> str:
        """The value of which this one is a mere part or rearrangement."""
        while (node := self.makers.get(name)) is not None and node.op_type in _MOVES:
            # PyTorch writes a squeeze as an If whose branches both read its operand.
            name = list(_reads(node))[1] if node.op_type == "If" else node.input[0]
        return name

    def constant(self, name: str) -> Array | None:
        node = self.makers.get(name)
        if node is not None and node.op_type == "Identity":
            return self.constant(node.input[0])
        if node is not None and node.op_type == "Constant" and node.attribute[0].name == "value":
            return np.asarray(numpy_helper.to_array(node.attribute[0].t))
        return numpy_helper.to_array(self._stored[name]) if name in self._stored else None

    def part(self, outputs: Sequence[str], device: str, given: Sequence[str] = ()) -> "Part":
        """What computes `outputs` from the inputs, of any size, and from the floats `given`."""
        nodes = self.upstream(outputs, given)
        read = {*outputs, *(name for node in nodes for name in _reads(node))}
        kinds = {x.name: helper.np_dtype_to_tensor_dtype(x.dtype) for x in self.inputs}
        kinds |= dict.fromkeys(given, onnx.TensorProto.FLOAT)
        graph = helper.make_graph(
            nodes,
            "part",
            [
                helper.make_tensor_value_info(n, kind, None)
                for n, kind in kinds.items()
                if n in read
            ],
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)],
            [tensor for name, tensor in self._stored.items() if name in read],
        )
        model = helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=max(self.model.ir_version, 4)
        )
        return Part(model, device, [name for name in kinds if name in read])


class Part:
    def __init__(self, model: onnx.ModelProto, device: str, inputs: list[str]) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # A failure is raised, and often one that we tried for.
        # Several parts take turns, and the threads of an idle one would spin.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers: list[Any] = ["CPUExecutionProvider"]
        if device != "cpu":
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        self._inputs, self._outputs = inputs, [value.name for value in model.graph.output]

    def __call__(self, values: dict[str, Array]) -> dict[str, Array]:
        feeds = {name: np.ascontiguousarray(values[name]) for name in self._inputs}
        return dict(zip(self._outputs, self._session.run(None, feeds), strict=True))


def has_gpu() -> bool:
    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def attributes(node: Any) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _input(value: Any) -> Input:
    tensor = value.type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return Input(value.name, np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)), shape)


def _reads(node: Any) -> Iterator[str]:
    """The node's inputs, and what its branches and loop bodies read."""
    yield from filter(None, node.input)
    for item in node.attribute:
        for inner in item.g.node:
            yield from _reads(inner)
