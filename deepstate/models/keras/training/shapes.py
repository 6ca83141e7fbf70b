"""Which Keras models our own trainer can take."""

from typing import Any

import keras
from keras import layers

from deepstate.models.keras import backend
from deepstate.models.keras.anatomy import directions
from deepstate.models.keras.graph import as_functional, flatten
from deepstate.models.keras.outputs import Form
from deepstate.models.recurrent.training.trainer import Shape


def shape_of(model: keras.Model, form: Form) -> Shape | None:
    """None for any other chain of layers, or with a setting that the trainer does not know."""
    if backend.on_gpu() or form not in ("softmax", "logits") or as_functional(model) is None:
        return None
    graph = flatten(model)
    slot, chain = graph.inputs[0], []
    for node in graph.nodes:
        # Keras's masks are branches of the graph, and follow from the layers' settings.
        if isinstance(node.operation, keras.Layer) or node.operands != [slot]:
            chain.append(node.operation)
            if node.operands != [slot] or len(node.outputs) != 1:
                return None
            slot = node.outputs[0]
    weights = [weight for layer in chain for weight in getattr(layer, "weights", ())]
    in_order = list(map(id, weights)) == list(map(id, model.weights))
    if graph.outputs != [slot] or not in_order or not all(map(_is_free, weights)):
        return None

    first, padding = chain[0], None
    if type(first) is layers.Masking:
        padding = float(chain.pop(0).mask_value)
    elif type(first) is layers.Embedding:
        padding = 0 if chain.pop(0).mask_zero else None
    kept, dropouts = [], [0.0]
    for layer in chain:
        if type(layer) is layers.Dropout and layer.noise_shape is None:
            dropouts[-1] = 1 - (1 - dropouts[-1]) * (1 - layer.rate)
        else:
            kept.append(layer)
            dropouts.append(0.0)
    if len(kept) < 2 or dropouts.pop() or not _is_plain_recurrent(kept[0]):
        return None
    core, *dense = kept
    wanted = ["relu"] * (len(dense) - 1) + ["softmax" if form == "softmax" else "linear"]
    found = [type(x) is layers.Dense and x.use_bias and x.activation.__name__ for x in dense]
    if found != wanted or any(x.activity_regularizer for x in model._flatten_layers()):
        return None
    lanes = directions(core)
    embedded = type(first) is layers.Embedding
    return Shape(type(lanes[0]) is layers.LSTM, len(lanes), embedded, padding, tuple(dropouts))


def _is_free(weight: Any) -> bool:
    plain = weight.regularizer is None and weight.constraint is None
    return bool(weight.trainable and weight.dtype == "float32" and plain)


def _is_plain_recurrent(layer: Any) -> bool:
    lanes = directions(layer)
    if len(lanes) == 2 and (
        type(layer) is not layers.Bidirectional or layer.merge_mode != "concat"
    ):
        return False
    usual = {
        "activation": "tanh",
        "recurrent_activation": "sigmoid",
        "use_bias": True,
        "reset_after": True,
        "return_sequences": False,
        "dropout": 0,
        "recurrent_dropout": 0,
    }
    return all(
        type(lane) is type(lanes[0]) in (layers.LSTM, layers.GRU)
        and lane.go_backwards == bool(number)
        and lane.units == lanes[0].units
        and all(lane.get_config().get(key, value) == value for key, value in usual.items())
        for number, lane in enumerate(lanes)
    )
