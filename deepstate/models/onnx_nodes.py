"""Put an ONNX graph together, node by node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Old enough for ONNX Runtime 1.12 and later.
OPSET, _IR_VERSION = 17, 8


class Nodes:
    """Each call adds a node and returns its output's name. An array becomes a stored constant."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, kind: str, *inputs: Any, **settings: Any) -> str:
        return self.several(1, kind, *inputs, **settings)[0]

    def several(self, count: int, kind: str, *inputs: Any, **settings: Any) -> list[str]:
        outputs = [f"{self._prefix}/{kind}_{len(self.nodes)}_{n}" for n in range(count)]
        self.nodes.append(helper.make_node(kind, map(self._name, inputs), outputs, **settings))
        return outputs

    def model(self, given: Any, output: str, shape: Sequence[Any] | None) -> onnx.ModelProto:
        """The graph from the one input that `given` describes to this output of floats."""
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, self._prefix, [given], [result], self.constants)
        domains = sorted({node.domain for node in self.nodes})
        versions = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
        return helper.make_model(graph, opset_imports=versions, ir_version=_IR_VERSION)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        name = f"{self._prefix}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name
