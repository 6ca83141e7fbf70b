"""Which Keras models the kernels can train: some of those that they can trace."""

from typing import Any

import keras
from keras import layers

from deepstate.models.keras.graph import Node, flatten
from deepstate.models.keras.internals import all_layers
from deepstate.models.keras.outputs import Form
from deepstate.models.keras.partition import (
    directions,
    is_inert,
    is_recurrent,
    makes_mask,
    padding_of,
)
from deepstate.models.keras.tracing.description import describe
from deepstate.models.recurrent.network import Dense, Network
from deepstate.models.recurrent.training.trainer import Shape


def shape_of(model: keras.Model, form: Form) -> Shape | None:
    """None for any other chain of layers, or with a setting that the trainer does not know."""
    network = describe(model, form) if form in ("softmax", "logits", "sigmoids") else None
    if network is None or not _is_plain(network):
        return None
    graph = flatten(model)
    chain: list[Node] = []
    node = graph.outputs[0].source
    while node is not None:
        chain.insert(0, node)
        node = node.operands[0].source
    weights = [weight for node in chain for weight in getattr(node.operation, "weights", ())]
    embedded = network.embedding is not None
    frozen = embedded and not weights[0].trainable
    if list(map(id, weights)) != list(map(id, model.weights)):
        return None
    if not all(map(_is_free, weights[frozen:])):
        return None
    if any(layer.activity_regularizer for layer in all_layers(model)):
        return None

    # Each rate is that of all dropout before a recurrent or a dense layer.
    dropouts, padding = [0.0], None
    for node in chain:
        layer = node.operation
        if type(layer) is layers.Dropout and layer.noise_shape is None:
            dropouts[-1] = 1 - (1 - dropouts[-1]) * (1 - layer.rate)
        elif is_recurrent(node):
            cells = [direction.cell for direction in directions(layer)]
            if any(cell.dropout or cell.recurrent_dropout for cell in cells):
                return None
            dropouts.append(0.0)
        elif isinstance(layer, layers.Dense):
            dropouts.append(0.0)
        elif makes_mask(layer):
            padding = padding_of(layer)
        elif not isinstance(layer, layers.Embedding) and (is_inert(node) or dropouts[-1]):
            return None  # Noise of another kind, or dropout before the mean.
    (core,) = network.layers
    if dropouts.pop() or core.masked != (padding is not None):
        return None
    lstm, pooled = core.cells[0].kind == "lstm", network.reads == "mean"
    return Shape(lstm, len(core.cells), embedded, frozen, pooled, padding, tuple(dropouts))


def _is_free(weight: Any) -> bool:
    plain = weight.regularizer is None and weight.constraint is None
    return bool(weight.trainable and weight.dtype == "float32" and plain)


def _is_plain(network: Network) -> bool:
    core, first = network.layers[0], network.layers[0].cells[0]
    usual_cells = all(
        (cell.kind, cell.kernel.shape) == (first.kind, first.kernel.shape)
        and (cell.activation, cell.gate_activation) == ("tanh", "sigmoid")
        and cell.reset_after
        and cell.bias is not None
        and cell.backwards == bool(number)
        for number, cell in enumerate(core.cells)
    )
    head = [x.activation for x in network.head if isinstance(x, Dense) and x.bias is not None]
    mean_of_real_steps = network.reads == "mean" and not (core.masked and network.reads_padding)
    return (
        len(network.layers) == 1
        and first.kind != "rnn"
        and usual_cells
        and core.merge == "concat"
        and (network.reads == "state" or mean_of_real_steps)
        and head
        == ["relu"] * (len(network.head) - 1) + ["linear" if network.softmax else "sigmoid"]
    )
