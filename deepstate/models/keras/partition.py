"""Where a model's recurrent layers and its head are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import layers, ops, tree

from deepstate.models.errors import UntraceableError
from deepstate.models.keras.graph import Graph, Node, Slot, Values, with_mask
from deepstate.models.keras.internals import all_layers
from deepstate.models.keras.runtime import Tensor, to_numpy, to_tensor

# At inference these give back what they were given.
INERT = (
    layers.ActivityRegularization,
    layers.AlphaDropout,
    layers.Dropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    layers.Identity,
)


@dataclass(frozen=True)
class Partition:
    """A classifier, cut at its last recurrent layers.

    Attributes:
        recurrent: the last recurrent layers; more than one where branches read the same steps.
        head: every node between them and the output.
        carried: their outputs that the head reads.
        sides: whatever else the head reads.
        marker: the Embedding or Masking whose input shows the padding, if it has their steps.
    """

    graph: Graph
    output: Slot
    recurrent: list[Node]
    head: list[Node]
    carried: list[Slot]
    sides: list[Slot]
    marker: Node | None

    def filled(self, values: Values) -> Tensor | None:
        """(rows, steps): where the input is not token 0, or not the value that Masking names."""
        if self.marker is None:
            return None
        (x,) = self.graph.run(values, self.marker.operands)
        if isinstance(self.marker.operation, layers.Embedding):
            return ops.not_equal(x, 0)
        return ops.any(ops.not_equal(x, self.marker.operation.mask_value), axis=-1)


def is_recurrent(node: Node) -> bool:
    return isinstance(node.operation, layers.RNN | layers.Bidirectional)


def is_inert(node: Node) -> bool:
    return isinstance(node.operation, INERT) or node.operation is with_mask


def origin(slot: Slot) -> Slot:
    """The slot that this one is a mere copy of."""
    while slot.source is not None and is_inert(slot.source):
        slot = slot.source.operands[0]
    return slot


def mask_value_of(value: Any) -> Any:
    """What a Masking was given, as one number or, where its channels differ, a tuple of them."""
    array = np.squeeze(to_numpy(ops.convert_to_tensor(value)))
    alike = (array == array.flat[0]).all()
    return float(array.flat[0]) if alike else tree.lists_to_tuples(array.tolist())


def padding_of(layer: Any) -> Any:
    """The value or token that a Masking or an Embedding takes for padding."""
    return mask_value_of(layer.mask_value) if isinstance(layer, layers.Masking) else 0


def makes_mask(layer: Any) -> bool:
    return isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", False)


def directions(layer: Any) -> list[Any]:
    if isinstance(layer, layers.Bidirectional):
        return [layer.forward_layer, layer.backward_layer]
    return [layer]


def partition_of(graph: Graph, output: Slot) -> Partition:
    nodes = graph.upstream([output])
    graph = Graph(graph.inputs, [output], nodes)
    last = [
        node
        for node in filter(is_recurrent, nodes)
        if not any(map(is_recurrent, graph.downstream(node.outputs)))
    ]
    if not last:
        inside = [x for node in nodes for x in all_layers(node.operation, layers.RNN)]
        raise UntraceableError(
            "its recurrent layer is inside a wrapper or custom code, where its steps are hidden"
            if inside
            else "it has no recurrent layer"
        )

    def axis(node: Node) -> tuple[int, int | None]:
        read = {slot for n in [*graph.upstream(node.operands[:1]), node] for slot in n.inputs}
        first = min((i for i, slot in enumerate(graph.inputs) if slot in read), default=0)
        return first, node.operands[0].shape[1]

    # Branches on another time axis count as side inputs.
    main = axis(min(last, key=lambda node: axis(node)[0]))
    recurrent = [node for node in last if axis(node) == main]
    produced = [slot for node in recurrent for slot in node.outputs]
    head = graph.downstream(produced)
    read = dict.fromkeys([*(slot for node in head for slot in node.inputs), output])
    inner = {slot for node in head for slot in node.outputs}
    return Partition(
        graph,
        output,
        recurrent,
        head,
        carried=[slot for slot in produced if slot in read],
        sides=[slot for slot in read if slot not in inner and slot not in produced],
        marker=_marker(graph, recurrent[0]),
    )


def _marker(graph: Graph, layer: Node) -> Node | None:
    steps = layer.operands[0].shape[1]
    before = graph.upstream(layer.operands[:1])
    if any(getattr(node.operation, "go_backwards", False) for node in before):
        return None
    for node in before:
        marks = isinstance(node.operation, layers.Embedding | layers.Masking)
        if marks and node.outputs[0].shape[1:-1] == (steps,):
            return node
    return None


def reduction_of(node: Node) -> str | None:
    """Which of "last", "mean", "sum" and "max" over time the node computes, if any.

    Found by trying it, since a slice or a sum may be a layer, an operation or a Lambda.
    """
    if len(node.operands) != 1 or len(node.outputs) != 1 or getattr(node.operation, "weights", []):
        return None
    (source,), (result,) = node.operands, node.outputs
    if len(source.shape) != 3 or source.shape[2] is None or result.shape[1:] != source.shape[2:]:
        return None
    shape = (2, source.shape[1] or 5, source.shape[2])
    probe = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    values = dict.fromkeys(node.inputs) | {source: to_tensor(probe)}
    try:
        node.run(values)
    except Exception:  # noqa: BLE001 - it may be the user's code; then it is no plain reduction
        return None
    if (got := to_numpy(values[result])).shape != (shape[0], shape[2]):
        return None  # PyTorch lets a squeeze of several steps pass, where the others raise.
    known = {"last": probe[:, -1], "mean": probe.mean(1), "sum": probe.sum(1), "max": probe.max(1)}
    return next((name for name, want in known.items() if np.allclose(got, want, atol=1e-5)), None)
