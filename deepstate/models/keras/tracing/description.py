"""As much of a Keras model as is of a common shape, described for the kernels."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import activations, layers

from deepstate.models.errors import UntraceableError
from deepstate.models.keras.graph import Node, Slot, Values, flatten, with_mask
from deepstate.models.keras.internals import as_functional, takes_mask
from deepstate.models.keras.outputs import MERGER, Form, as_probabilities, class_output
from deepstate.models.keras.partition import (
    Partition,
    directions,
    is_inert,
    is_recurrent,
    mask_value_of,
    origin,
    padding_of,
    partition_of,
    reduction_of,
)
from deepstate.models.keras.runtime import Tensor, to_numpy, to_tensor
from deepstate.models.keras.tracing.recurrence import recurrent_arguments
from deepstate.models.keras.tracing.tokens import token_slot
from deepstate.models.recurrent.network import Array, Cell, Dense, Layer, Network

_KINDS: dict[type, Any] = {
    layers.LSTMCell: "lstm",
    layers.GRUCell: "gru",
    layers.SimpleRNNCell: "rnn",
}
_NAMES: dict[Any, Any] = {
    getattr(activations, name): name
    for name in ("linear", "tanh", "sigmoid", "relu", "hard_sigmoid")
}


@dataclass(frozen=True)
class Description:
    """Keras's own layers compute `source`, and the network does the rest.

    Attributes:
        first: the lowest recurrent layer that the network holds.
        padding: the value that fills a padded step of `source`, if that is how padding shows.
    """

    network: Network
    source: Slot
    first: Node
    padding: Any

    @property
    def shows_padding(self) -> bool:
        """Whether `source` alone tells all that the network must know of the padding."""
        return self.padding is not None or not self.network.layers[0].masked


def describe(model: keras.Model, form: Form) -> Network | None:
    """The network, if it is all of the model and needs Keras for nothing."""
    if as_functional(model) is None:
        return None
    graph = flatten(model)
    try:
        found = describe_part(partition_of(graph, class_output(graph)), form)
    except UntraceableError:
        return None
    if found is None or [found.source] != graph.inputs:
        return None
    native = all(isinstance(part, Dense) for part in found.network.head)
    return found.network if native and found.shows_padding else None


def describe_part(partition: Partition, form: Form) -> Description | None:
    first, *beside = partition.recurrent
    stack = _layers(first)
    if beside or stack is None or (network := _with_head(partition, stack, form)) is None:
        return None
    # All that read a mask must read the same one.
    heeding = [node for node in partition.head if takes_mask(node.operation)]
    masks = {_mask(node) for node in [first, *heeding]} - {None}
    if not masks <= {_mask(first)}:
        return None
    source = origin(first.operands[0])
    while (below := source.source) and is_recurrent(below) and source is below.outputs[0]:
        lower = _layers(below)
        if not lower or lower[0].cells[0].backwards or not masks <= {_mask(below)}:
            break
        first, source, stack = below, origin(below.operands[0]), [*lower, *stack]
        masks |= {_mask(first)} - {None}
    network, maker = replace(network, layers=stack), source.source
    if maker is None or maker is not partition.marker or _mask(first) != _made_by(maker):
        return Description(network, source, first, None)
    marked, layer = origin(maker.operands[0]), maker.operation
    if type(layer) is layers.Masking:
        return Description(network, marked, first, padding_of(layer))
    if type(layer) is layers.Embedding and layer.dtype_policy.name == "float32":
        return Description(replace(network, embedding=_array(layer.embeddings)), marked, first, 0)
    return Description(network, source, first, None)


def run_to_network(partition: Partition, found: Description, values: Values) -> dict[str, Tensor]:
    """What Keras's own layers compute for the network: its input `x`, and signs of its padding."""
    graph = partition.graph
    read = {"x": graph.run(values, [found.source])[0]}
    if found.padding is None:
        graph.run(values, found.first.inputs)
        if (mask := recurrent_arguments(found.first, values)[2]) is not None:
            read["mask"] = mask
        elif partition.marker is not None:
            read["filled"] = partition.filled(values)
    tokens = token_slot(graph)
    if tokens in values and tokens not in graph.inputs:
        read["tokens"] = keras.ops.cast(values[tokens], "int32")  # Saves splitting texts twice.
    return read


def real_steps_of(found: Description, read: dict[str, Array]) -> Array | None:
    """(rows, steps), from what `run_to_network` gave. None if all steps are real."""
    x = read["x"]
    if found.padding is not None:
        filled = x != np.asarray(found.padding, x.dtype)
        return np.asarray(filled.reshape(*x.shape[:2], -1).any(axis=2))
    if ("mask" in read) != found.network.layers[0].masked:
        raise ValueError("a mask reaches the recurrent layer otherwise than its wiring shows")
    real = read.get("mask", read.get("filled"))
    return real if real is not None and real.shape == x.shape[:2] else None


def _array(weight: Any) -> Array:
    return to_numpy(keras.ops.convert_to_tensor(weight))


def _layers(node: Node) -> list[Layer] | None:
    """More than one for stacked cells."""
    layer, parts = node.operation, directions(node.operation)
    merge: Any = getattr(layer, "merge_mode", "concat")
    known = (layers.LSTM, layers.GRU, layers.SimpleRNN, layers.RNN, layers.Bidirectional)
    if (
        len(node.operands) > 1
        or merge is None
        or any(type(x) not in known for x in [layer, *parts])
    ):
        return None
    stacked = type(parts[0].cell) is layers.StackedRNNCells and parts == [layer]
    levels = [[cell] for cell in layer.cell.cells] if stacked else [[x.cell for x in parts]]
    masked, holds, found = _mask(node) is not None, not parts[0].zero_output_for_mask, []
    for level in levels:
        cells = [_cell(cell, x.go_backwards) for cell, x in zip(level, parts, strict=True)]
        if None in cells:
            return None
        found.append(Layer(list(filter(None, cells)), masked, holds, merge))
    return found


def _cell(cell: Any, backwards: bool) -> Cell | None:
    if type(cell) not in _KINDS or cell.dtype_policy.name != "float32":
        return None
    gate = getattr(cell, "recurrent_activation", activations.sigmoid)
    if cell.activation not in _NAMES or gate not in _NAMES:
        return None
    biases = list(np.atleast_2d(_array(cell.bias))) if cell.use_bias else []
    bias = biases[0] if biases else None
    recurrent_bias = biases[1] if len(biases) == 2 else None
    return Cell(
        _KINDS[type(cell)],
        _array(cell.kernel),
        _array(cell.recurrent_kernel),
        bias,
        recurrent_bias,
        backwards,
        _NAMES[cell.activation],
        _NAMES[gate],
        getattr(cell, "reset_after", True),
    )


def _with_head(partition: Partition, stack: list[Layer], form: Form) -> Network | None:
    (core,), (slot, *others) = partition.recurrent, partition.carried
    top, layer = stack[-1], core.operation
    is_state = len(top.cells) == 1 and len(stack) == 1 and core.outputs[1:2] == [slot]
    if others or not (slot is core.outputs[0] or is_state):
        return None
    network, nodes = Network(stack, []), list(partition.head)

    def following() -> Node | None:
        """The next node that does something, if nothing else reads what it reads."""
        nonlocal slot
        while (
            nodes and nodes[0].operands == [slot] and not any(slot in x.inputs for x in nodes[1:])
        ):
            if not is_inert(nodes[0]):
                return nodes[0]
            slot = nodes.pop(0).outputs[0]
        return None

    if layer.return_sequences and not is_state:
        reads: Any = (node := following()) and reduction_of(node)
        if not node or not reads or top.cells[0].backwards:
            return None
        masked = takes_mask(node.operation) and _mask(node) is not None
        network = replace(network, reads=reads, reads_padding=not masked)
        slot = nodes.pop(0).outputs[0]
    elif top.masked and not top.holds and not is_state:
        return None
    head: list[Dense] = []
    logits = form != "sigmoids"
    while (node := following()) and (longer := _extended(head, node, logits and len(nodes) == 1)):
        head, slot = longer, nodes.pop(0).outputs[0]
    if not nodes and head:
        return replace(network, head=head, softmax=logits)
    if any(side in node.inputs for node in nodes for side in partition.sides):
        return None

    def rest(x: Array) -> Array:
        # JAX compiles each operation for each shape, so there are few.
        filled = np.pad(x, [(0, 2 ** (len(x) - 1).bit_length() - len(x)), (0, 0)])
        (output,) = partition.graph.run({slot: to_tensor(filled)}, [partition.output])
        return to_numpy(as_probabilities(output, form))[: len(x)]

    return replace(network, head=[*head, rest], softmax=False)


def _extended(head: list[Dense], node: Node, last: bool) -> list[Dense] | None:
    """The head with this node, if it can be had. The `last` must leave logits."""
    layer = node.operation
    kind, function = type(layer), getattr(layer, "activation", None)
    if kind is layers.Dense and layer.dtype_policy.name == "float32":
        head = [*head, Dense(_array(layer.kernel), _array(layer.bias) if layer.use_bias else None)]
    elif kind is layers.Softmax and layer.axis in (-1, 1):
        function = activations.softmax
    elif kind is not layers.Activation:
        return None
    if not head or head[-1].activation != "linear" or layer.name.startswith(MERGER):
        return None
    if not last:
        named = function in _NAMES
        return [*head[:-1], replace(head[-1], activation=_NAMES[function])] if named else None
    single = head[-1].kernel.shape[1] == 1
    ends = [activations.sigmoid] if single else [activations.softmax, activations.log_softmax]
    return head if function in [activations.linear, *ends] else None


def _mask(node: Node) -> Hashable:
    """Equal for layers that get the same mask, and None for one that gets none."""
    if given := [slot for slot in node.inputs if slot not in node.operands]:
        return _formula(given[0])
    maker = node.operands[0].source
    if maker is None or not (maker.operation is with_mask or _passes_masks(maker.operation)):
        return None
    return _made_by(maker) or _mask(maker)


def _passes_masks(operation: Any) -> bool:
    return bool(getattr(operation, "supports_masking", False))


def _made_by(node: Node) -> Hashable:
    """The `_formula` of the mask that an Embedding or a Masking makes."""
    if isinstance(node.operation, layers.Masking):
        return "Any", ("NotEqual", origin(node.operands[0]), padding_of(node.operation))
    if getattr(node.operation, "mask_zero", False):
        return "NotEqual", origin(node.operands[0]), 0
    return None


def _formula(value: Any) -> Hashable:
    if not isinstance(value, Slot):
        return None if value is None else mask_value_of(value)
    slot = origin(value)
    kind = slot.source and type(slot.source.operation).__name__
    if slot.source is None or kind not in ("Any", "NotEqual"):
        return slot
    return kind, *map(_formula, slot.source.args)
