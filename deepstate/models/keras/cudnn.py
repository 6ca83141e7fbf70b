"""Keep recurrent layers off cuDNN where it would fail.

Keras takes its cuDNN branch whenever a GPU exists, even for work that is placed on the CPU. The
branch asserts that a mask is padded behind and leaves no row empty, and in compiled code it cannot
fall back.
"""

from typing import Any

import keras
from keras import layers

from deepstate.models.keras import backend
from deepstate.models.keras.anatomy import directions, is_recurrent
from deepstate.models.keras.graph import Graph, as_functional, flatten, twin


def would_fail(model: keras.Model) -> bool:
    """On the device that this thread is running on."""
    if not backend.has_gpu():
        return False
    nodes = [] if as_functional(model) is None else flatten(model).nodes
    return (
        not backend.on_gpu()
        or any(node.inputs != node.operands for node in nodes)
        or any(
            isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", False)
            for layer in model._flatten_layers()
        )
    )


def switch_off(holder: Any) -> None:
    """In a model or a layer that is ours to change. The switch is not saved with it."""
    for layer in getattr(holder, "_flatten_layers", list)():
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn, layer.supports_jit = False, True


def bypass(graph: Graph) -> None:
    """Give the graph twins of its recurrent layers, so that the caller's own keep cuDNN."""
    for node in graph.nodes:
        if not is_recurrent(node):
            switch_off(node.operation)  # No twin can be put inside another layer.
            continue
        first, *second = (twin(part, use_cudnn=False) for part in directions(node.operation))
        both = second and twin(node.operation, forward_layer=first, backward_layer=second[0])
        node.operation = both or first
