"""Which Keras models the kernels can train."""

from typing import Any

import keras
from keras import layers

from deepstate.models.keras.graph import flatten
from deepstate.models.keras.internals import all_layers, as_functional
from deepstate.models.keras.outputs import Form
from deepstate.models.keras.partition import directions, mask_value_of
from deepstate.models.keras.tracing.description import describe
from deepstate.models.recurrent.training.trainer import Shape


def shape_of(model: keras.Model, form: Form) -> Shape | None:
    """None for any other chain of layers, or with a setting that the trainer does not know."""
    if form not in ("softmax", "logits") or as_functional(model) is None:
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
    if graph.outputs != [slot] or not in_order:
        return None

    first, padding = chain[0], None
    frozen = type(first) is layers.Embedding and not first.trainable
    if not all(map(_is_free, weights[1:] if frozen else weights)):
        return None
    if type(first) is layers.Masking:
        padding = mask_value_of(chain.pop(0).mask_value)
    elif type(first) is layers.Embedding:
        padding = 0 if chain.pop(0).mask_zero else None
    kept: list[Any] = []
    dropouts = [0.0]
    pooled = False
    for layer in chain:
        if type(layer) is layers.Dropout and layer.noise_shape is None:
            dropouts[-1] = 1 - (1 - dropouts[-1]) * (1 - layer.rate)
        elif _is_mean(layer) and len(kept) == 1 and not (pooled or dropouts[-1]):
            pooled = True
        else:
            kept.append(layer)
            dropouts.append(0.0)
    if len(kept) < 2 or dropouts.pop() or not _is_plain_recurrent(kept[0]):
        return None
    if kept[0].return_sequences != pooled:
        return None
    if pooled and padding is not None:  # Keras drops the mask unless it is passed by hand.
        network = describe(model, form)
        if network is None or network.reads_padding:
            return None
    core, *dense = kept
    wanted = ["relu"] * (len(dense) - 1) + ["softmax" if form == "softmax" else "linear"]
    found = [type(x) is layers.Dense and x.use_bias and x.activation.__name__ for x in dense]
    if found != wanted or any(x.activity_regularizer for x in all_layers(model)):
        return None
    lanes = directions(core)
    lstm, embedded = type(lanes[0]) is layers.LSTM, type(first) is layers.Embedding
    return Shape(lstm, len(lanes), embedded, frozen, pooled, padding, tuple(dropouts))


def _is_mean(layer: Any) -> bool:
    kind = type(layer) is layers.GlobalAveragePooling1D
    return kind and layer.data_format == "channels_last" and not layer.keepdims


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
