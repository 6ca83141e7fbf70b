"""All that we use of Keras which it does not make public. A new Keras may break this file alone."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import keras

# To read and set the mask that travels with a tensor.
from keras.src.backend.common.masking import get_keras_mask as mask_of
from keras.src.backend.common.masking import set_keras_mask as set_mask
from keras.src.ops.numpy import Squeeze

# The public loader insists on a file whose name ends in ".keras".
from keras.src.saving.saving_lib import load_model as load_archive

# The public switch for Lambda layers cannot be turned off again.
from keras.src.saving.serialization_lib import SafeModeScope
from keras.src.utils.naming import to_snake_case

__all__ = ["SafeModeScope", "Squeeze", "load_archive", "mask_of", "set_mask", "to_snake_case"]

# Where the operations live that Keras 3 saves as layers, such as the one that makes a mask.
OPERATIONS = "keras.src.ops"


def operation_modules() -> list[Any]:
    return [import_module(f"{OPERATIONS}.{part}") for part in ("numpy", "nn", "math", "core")]


def keras2_backend() -> Any:
    """What old Lambda layers know as `K`. It needs TensorFlow."""
    return import_module("keras._tf_keras.keras.backend")


def scan_steps(*arguments: Any, **settings: Any) -> Any:
    """The loop of a recurrent layer."""
    return keras.src.backend.rnn.rnn(*arguments, **settings)


def all_layers(holder: Any, kind: Any = object) -> list[Any]:
    """The layers of this kind in a model or a layer, itself included. An operation has none."""
    layers = holder._flatten_layers() if isinstance(holder, keras.Layer) else []
    return [layer for layer in layers if isinstance(layer, kind)]


def as_functional(model: Any) -> Any:
    """The functional model behind a Sequential or functional one; None for any other."""
    if isinstance(model, keras.Sequential):
        return model._functional
    return model if isinstance(model, keras.Function) else None


def structures(functional: Any) -> tuple[Any, Any]:
    """The inputs and the outputs, in the lists or dicts that the model was made with."""
    return functional._inputs_struct, functional._outputs_struct


def calls(functional: Any) -> Iterator[Any]:
    """Each call of a layer or an operation, in an order in which they can run."""
    for depth in sorted(functional._nodes_by_depth, reverse=True):
        nodes = functional._nodes_by_depth[depth]
        yield from (call for call in nodes if call.operation and not call.is_input)


def call_behind(tensor: Any) -> Any:
    """The call that made a symbolic tensor."""
    operation, number, _ = tensor._keras_history
    return operation._inbound_nodes[number]


def takes_mask(operation: Any) -> bool:
    return bool(getattr(operation, "_call_has_mask_arg", False))


def own_variables(layer: Any) -> list[Any]:
    """Without those of the layers in it, in the order in which they are saved."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def seed_states(model: keras.Model) -> list[Any]:
    return [generator.state for x in all_layers(model) for generator in x._seed_generators]
