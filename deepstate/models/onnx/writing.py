"""Write ONNX graphs: a whole `Network`, or the nodes that turn scores into probabilities."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from deepstate.models.backend import Expectations
from deepstate.models.generic.outputs import OutputActivation, membership
from deepstate.models.inputs import Array
from deepstate.models.onnx.engine import GATES
from deepstate.models.onnx.graph import Graph
from deepstate.models.onnx.layout import Layout
from deepstate.models.onnx_nodes import Nodes
from deepstate.models.recurrent.network import Cell, Dense, Layer, Network

_INPUT = "input_0"
_FUNCTIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu"}


def with_probabilities(
    graph: Graph, layout: Layout, activation: OutputActivation
) -> onnx.ModelProto:
    """The graph with one output, `probabilities` (rows, classes), in place of its own."""
    add, outputs = Nodes(f"served_{len(graph.nodes)}"), layout.outputs
    x = add("Reshape", add("Cast", layout.scores, to=TensorProto.FLOAT), [-1, outputs])
    if activation.form == "logits" and outputs > 1:
        x = add("Softmax", x, axis=1)
    elif activation.form != "probabilities":
        x = add("Sigmoid", x)
    if outputs == 1:
        x = add("Concat", add("Sub", 1.0, x), x, axis=1)
    if activation.groups:
        add("MatMul", x, membership(activation.groups))
    model = onnx.load_from_string(graph.model.SerializeToString())
    name = "probabilities" if "probabilities" not in graph.makers else f"{x}/probabilities"
    add.nodes[-1].output[0] = name
    classes = max(activation.groups) + 1 if activation.groups else max(outputs, 2)
    # What lies behind the scores goes, with any input that only it reads.
    for value in [x for x in model.graph.input if x.name not in layout.axes]:
        model.graph.input.remove(value)
    del model.graph.node[:]
    model.graph.node.extend([*graph.upstream([layout.scores]), *add.nodes])
    model.graph.initializer.extend(add.constants)
    model.ir_version = max(model.ir_version, 4)
    del model.graph.output[:], model.graph.value_info[:]
    for value in model.graph.input:
        if layout.rows is None:
            value.type.tensor_type.shape.dim[layout.axes[value.name]].dim_param = "rows"
    model.graph.output.append(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", classes])
    )
    return model


def network_graph(network: Network, expected: Expectations) -> onnx.ModelProto | None:
    """The network on ONNX's own recurrent nodes; None if it does more than those can."""
    layers = network.layers
    head = [part for part in network.head if isinstance(part, Dense)]
    pooled = network.reads == "mean" and layers[0].masked and not network.reads_padding
    plain = (network.reads == "state" or pooled) and len(head) == len(network.head)
    if not plain or len({layer.masked for layer in layers}) > 1 or not all(map(_fits, layers)):
        return None
    if not {dense.activation for dense in head} <= {"linear", *_FUNCTIONS}:
        return None
    add, tokens = Nodes("network"), network.embedding is not None
    x, lengths = _real_steps_first(add, tokens, expected) if layers[0].masked else (_INPUT, "")
    x = add("Transpose", add("Gather", network.embedding, x) if tokens else x, perm=[1, 0, 2])
    for layer in layers:
        y, state = _recurrent(add, layer, x, lengths)
        if layer is not layers[-1]:
            x = add("Reshape", add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    if pooled:  # Behind a row's end the outputs are zeros.
        counts = add("Unsqueeze", add("Cast", lengths, to=TensorProto.FLOAT), [1])
        state = add("Div", add("ReduceSum", y, [0], keepdims=0), counts)
    x = add("Reshape", add("Transpose", state, perm=[1, 0, 2]), [0, -1])
    for dense in head:
        x = add("Gemm", x, dense.kernel, *([] if dense.bias is None else [dense.bias]))
        x = x if dense.activation == "linear" else add(_FUNCTIONS[dense.activation], x)
    shape = ["rows", "steps", *([] if tokens else [len(layers[0].cells[0].kernel)])]
    kind = TensorProto.INT32 if tokens else TensorProto.FLOAT
    return add.model(helper.make_tensor_value_info(_INPUT, kind, shape), x, ["rows", None])


def _fits(layer: Layer) -> bool:
    kinds = {(c.kind, c.reset_after, c.kernel.shape, c.activation) for c in layer.cells}
    usual = all(c.gate_activation == "sigmoid" and c.activation in _FUNCTIONS for c in layer.cells)
    sides = [cell.backwards for cell in layer.cells] in ([False], [False, True])
    return (
        len(kinds) == 1 and usual and sides and (layer.merge == "concat" or len(layer.cells) == 1)
    )


def _real_steps_first(add: Nodes, tokens: bool, expected: Expectations) -> tuple[str, str]:
    """The inputs and their lengths. ONNX's nodes know no mask, only where each row ends."""
    values = add("Cast", _INPUT, to=TensorProto.FLOAT)
    same = add("Equal", values, 0.0 if tokens else expected.mask_value)
    real = add("Cast", add("Not", same), to=TensorProto.FLOAT)
    real = real if tokens else add("ReduceMax", real, axes=[2], keepdims=0)
    # TopK keeps equal values in their order.
    order = add.several(2, "TopK", real, add("Shape", real, start=1), axis=1)[1]
    if not tokens:
        order = add("Expand", add("Unsqueeze", order, [2]), add("Shape", _INPUT))
    lengths = add("Cast", add("ReduceSum", real, [1], keepdims=0), to=TensorProto.INT32)
    return add("GatherElements", _INPUT, order, axis=1), lengths


def _recurrent(add: Nodes, layer: Layer, x: str, lengths: str) -> list[str]:
    cells, first = layer.cells, layer.cells[0]
    kind, units = first.kind.upper(), len(first.recurrent_kernel)

    def gates(weights: Array | None) -> Array:
        weights = np.zeros(first.kernel.shape[1]) if weights is None else weights.T
        parts = np.split(weights, len(GATES[kind]))
        return np.concatenate([parts[number] for number in np.argsort(GATES[kind])])

    def biases(cell: Cell) -> Array:
        return np.concatenate([gates(cell.bias), gates(cell.recurrent_bias)])

    squash = _FUNCTIONS[first.activation]
    functions = {"LSTM": ["Sigmoid", squash, squash], "GRU": ["Sigmoid", squash], "RNN": [squash]}
    return add.several(
        2,
        kind,
        x,
        [gates(cell.kernel) for cell in cells],
        [gates(cell.recurrent_kernel) for cell in cells],
        list(map(biases, cells)),
        lengths,
        hidden_size=units,
        direction="forward" if len(cells) == 1 else "bidirectional",
        activations=functions[kind] * len(cells),
        **({"linear_before_reset": int(first.reset_after)} if kind == "GRU" else {}),
    )
