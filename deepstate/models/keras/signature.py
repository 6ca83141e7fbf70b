"""When two models may share compiled code. A round loads and copies the same one many times."""

import hashlib
from collections.abc import Hashable
from typing import Any

import keras
import numpy as np

from deepstate.models.keras.graph import Graph, Slot

# These hold state outside their weights, or code that their settings do not show.
_OPAQUE = ("Lambda", "Normalization", "TextVectorization", "StringLookup", "IntegerLookup")


def is_plain(model: keras.Model) -> bool:
    """Whether settings and weights say all that there is to say about the model."""
    return all(
        type(layer).__module__.startswith("keras.")
        and type(layer).__name__ not in _OPAQUE
        and all(
            (getattr(getattr(layer, name, None), "__module__", None) or "keras.").startswith(
                ("keras.", "builtins")
            )
            for name in ("activation", "recurrent_activation")
        )
        for layer in model._flatten_layers()
    )


def signature(model: keras.Model, graph: Graph) -> Hashable:
    """Equal for models that compute the same function of their `weights` and inputs."""
    numbers = {slot: number for number, slot in enumerate(graph.inputs)}
    plain = is_plain(model)
    places = {id(weight): number for number, weight in enumerate(model.weights)}
    parts: list[Any] = [[(slot.shape, slot.dtype) for slot in graph.inputs], len(places)]

    def describe(x: Any) -> Any:
        return f"#{numbers[x]}" if isinstance(x, Slot) else x

    for node in graph.nodes:
        operation = node.operation
        layer = isinstance(operation, keras.Layer)
        known = type(operation).__module__.startswith("keras.") and (plain or not layer)
        parts += [
            type(operation).__name__,
            _essence(operation.get_config()) if known else id(operation),
            [places.get(id(weight)) for weight in operation.weights] if layer else None,
            keras.tree.map_structure(describe, (node.args, node.kwargs)),
        ]
        numbers.update((slot, len(numbers)) for slot in node.outputs)
    parts.append([numbers[slot] for slot in graph.outputs])
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            parts += [keras.ops.convert_to_numpy(x).tobytes() for x in (layer.mean, layer.variance)]
        elif type(layer).__name__ in ("StringLookup", "IntegerLookup"):
            parts.append(id(layer.lookup_table))
    with np.printoptions(threshold=2**62, floatmode="unique"):
        return hashlib.sha256(repr(parts).encode()).digest()


def _essence(config: Any) -> Any:
    """A layer's settings, less those that differ between copies or matter only at creation."""
    if isinstance(config, list | tuple):
        return [_essence(item) for item in config]
    if not isinstance(config, dict):
        return config
    named = config.keys() == {"name"}  # A dtype policy is nothing but its name.
    return {
        key: _essence(value)
        for key, value in config.items()
        if named
        or not (key in ("name", "seed", "shared_object_id") or key.endswith("_initializer"))
    }
