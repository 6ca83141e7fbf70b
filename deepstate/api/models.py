"""`deepstate.load_model` and `deepstate.trace`, for a model of any framework."""

import os
from collections.abc import Mapping
from typing import Any

from deepstate.models import opening
from deepstate.selection.traces import Traces


def load_model(
    path: str | os.PathLike[str],
    custom_objects: Mapping[str, Any] | str | None = None,
    trust: bool = False,
    *,
    weights: str | os.PathLike[str] | None = None,
) -> Any:
    """Open a model for `trace` and `select`. A file's format is judged by its content.

    Args:
        path: a file saved by Keras 2.0 or later, an ONNX file, an export's folder, or the
            `module:function` that builds a PyTorch module.
        custom_objects: the classes and functions that a Keras file names and Keras lacks. Either a
            mapping from those names, or the name of a module that defines them.
        trust: let the file run its own code, as Lambda layers, pickles and TorchScript do.
        weights: a module's state dict or safetensors file, or the HDF5 file that goes with an
            architecture's JSON, which by default is the one that lies beside it.

    Returns:
        A Keras 3 model that predicts what the saved one did, a PyTorch module, or an ONNX graph
        whose `predict(inputs)` gives probabilities.

    Raises:
        DeepStateError: with the cause and the mend, if the model cannot be opened.
    """
    beside = None if weights is None else os.fspath(weights)
    return opening.load_model(os.fspath(path), custom_objects, trust, beside)


def trace(
    model: Any, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
) -> Traces:
    """The model's prediction after each real step of each row. The model is left as it was.

    Args:
        model: a recurrent classifier: a Keras model, a PyTorch module or an ONNX graph.
        inputs: what the model takes, rows first: an array, or a tuple, list or dict of arrays.
        batch_size: rows run at once. The default suits the device, and halves if memory runs out.
        device: "auto", "cpu" or "gpu".

    Returns:
        Traces, whose `probabilities` (rows, classes) are the model's own output. Logits go through
        a softmax, and a single sigmoid gives the two columns 1 - p and p.

    Raises:
        DeepStateError: if the model cannot be traced, or the inputs do not fit it.
    """
    return opening.adopt(model).trace(inputs, batch_size=batch_size, device=device)
