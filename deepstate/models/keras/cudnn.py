"""Keep recurrent layers off cuDNN where it would fail.

Keras takes its cuDNN branch whenever a GPU exists, even for work that is placed on the CPU. The
branch asserts that a mask is padded behind and leaves no row empty, and in compiled code it cannot
fall back.
"""

from typing import Any

import keras

from deepstate.models.keras import runtime
from deepstate.models.keras.graph import Graph, flatten, twin
from deepstate.models.keras.internals import all_layers, as_functional
from deepstate.models.keras.partition import directions, is_recurrent, makes_mask


def would_fail(model: keras.Model) -> bool:
    """On the device that this thread is running on."""
    return runtime.has_gpu() and (not runtime.on_gpu() or has_mask(model))


def has_mask(model: keras.Model) -> bool:
    nodes = [] if as_functional(model) is None else flatten(model).nodes
    passes_one = any(node.inputs != node.operands for node in nodes)
    return passes_one or any(map(makes_mask, all_layers(model)))


def switch_off(holder: Any) -> None:
    """In a model or a layer that is ours to change. The switch is not saved with it."""
    for layer in all_layers(holder):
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
