"""How a classifier states its answer, and how to read that as probabilities."""

from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from deepstate.models.errors import INDEPENDENT_SIGMOIDS, not_a_classifier
from deepstate.models.keras.graph import Graph, Slot, flatten
from deepstate.models.keras.internals import as_functional
from deepstate.models.keras.runtime import Tensor

# "sigmoids" is one sigmoid for each class, as multi-label models and many older classifiers have.
Form = Literal["softmax", "logits", "sigmoid", "logit", "sigmoids"]

# The layers that add up merged classes have names that begin with this.
MERGER = "merged_classes"

_REGRESSION = ("squared_error", "squarederror", "absolute", "mse", "mae", "mape", "huber", "cosh")
_TRANSPARENT = ("Dropout", "Identity", "Flatten", "Reshape", "Squeeze", "ActivityRegularization")


def class_output(graph: Graph) -> Slot:
    """The output that holds the classes. Others, such as attention weights, are passed over."""
    flat = [slot for slot in graph.outputs if len(slot.shape) <= 2]
    if not flat:
        shape = graph.outputs[0].shape[1:]
        raise not_a_classifier(f"its output for a row has shape {shape}, an answer for each step")
    return next((slot for slot in flat if _activation(slot) in ("softmax", "sigmoid")), flat[0])


def class_tensor(model: keras.Model) -> Any:
    """`class_output` as a symbolic tensor (rows, units), on which to build another model."""
    graph = flatten(model)
    tensor = as_functional(model).outputs[graph.outputs.index(class_output(graph))]
    return keras.layers.Flatten(name="lone_step")(tensor) if len(tensor.shape) > 2 else tensor


def class_count(output: Slot) -> int:
    return max(2, _width(output))


def form_of(output: Slot, loss: str, sample: Callable[[], NDArray[Any]]) -> Form:
    """Read the form from the last layer and the loss, or else from a `sample` of outputs."""
    activation, single = _activation(output), _width(output) == 1
    if activation == "softmax":
        if single:
            raise not_a_classifier("it ends in a softmax over one unit, which is always 1")
        return "softmax"
    if activation == "sigmoid":
        return "sigmoid" if single else "sigmoids"
    if activation is None:
        values = sample()
        if values.min() >= 0 and values.max() <= 1 + 1e-4:
            if single:
                return "sigmoid"
            if np.allclose(values.sum(axis=1), 1, atol=1e-3):
                return "softmax"
    elif activation not in ("linear", "log_softmax"):
        raise not_a_classifier(f"its last activation is {activation}")
    if any(word in loss for word in _REGRESSION):
        raise not_a_classifier("it has a linear output and was compiled with a regression loss")
    if single and "binary" not in loss and "hinge" not in loss:
        raise not_a_classifier(
            "its output is one unbounded number (if that is a logit, compile the model with "
            "BinaryCrossentropy(from_logits=True))"
        )
    return "logit" if single else "logits"


def require_one_class(loss: str, sample: Callable[[], NDArray[Any]]) -> None:
    """Of a model of the form "sigmoids", where a row is to have one class."""
    if "categorical" not in loss and abs(np.median(sample().sum(axis=1)) - 1) >= 0.25:
        raise not_a_classifier(INDEPENDENT_SIGMOIDS)


def loss_name(model: keras.Model) -> str:
    """The loss that the model was compiled with, in lower case; empty if there is none."""
    loss = getattr(model, "loss", None)
    if loss is None or isinstance(loss, str):
        return (loss or "").lower()
    return str(getattr(loss, "__name__", type(loss).__name__)).lower()


def as_probabilities(output: Tensor, form: Form) -> Tensor:
    """(rows, classes) from the model's output; a single sigmoid gives 1 - p and p."""
    output = ops.cast(output, "float32")
    if form == "logits":
        return ops.softmax(output, axis=-1)
    if form in ("sigmoid", "logit"):
        positive = ops.reshape(ops.sigmoid(output) if form == "logit" else output, (-1, 1))
        return ops.concatenate([1 - positive, positive], axis=1)
    return output


def _width(output: Slot) -> int:
    return (output.shape[-1] or 0) if len(output.shape) == 2 else 1


def _is_transparent(operation: Any) -> bool:
    merges = getattr(operation, "name", "").startswith(MERGER)
    return merges or type(operation).__name__ in _TRANSPARENT


def _activation(slot: Slot) -> str | None:
    """The name of the last activation; None where the last operation is of an unknown kind."""
    node = slot.source
    while node is not None and _is_transparent(node.operation):
        node = node.operands[0].source
    if node is None:
        return None
    kind = type(node.operation).__name__
    if kind in ("Softmax", "Sigmoid"):
        return kind.lower()
    function = getattr(node.operation, "activation", None)
    builtin = type(node.operation).__module__.startswith("keras.")
    if builtin and getattr(function, "__module__", "").startswith("keras."):
        return str(getattr(function, "__name__", kind))
    return None
