"""Make a Keras model fit for ONNX, and convert it through TensorFlow."""

import logging
import string
from typing import Any

import keras

from deepstate.errors import DeepStateError
from deepstate.models.encoders import Encoder
from deepstate.models.errors import gist
from deepstate.models.inputs import Inputs
from deepstate.models.keras import runtime
from deepstate.models.keras.graph import flatten
from deepstate.models.keras.internals import as_functional
from deepstate.models.keras.outputs import class_output, class_tensor
from deepstate.models.onnx_nodes import OPSET

_USUAL = {
    "standardize": "lower_and_strip_punctuation",
    "split": "whitespace",
    "output_mode": "int",
    "ngrams": None,
}


def on_token_ids(model: keras.Model, encoder: Encoder) -> tuple[keras.Model, Encoder]:
    """ONNX cannot split texts as a TextVectorization does, so the preprocessing takes that over."""
    layer = next((x for x in model.layers if isinstance(x, keras.layers.TextVectorization)), None)
    settings = {} if layer is None else layer.get_config()
    reads_rows = encoder.recipe["kind"] == "strings"
    if layer is None or not reads_rows or any(settings[key] != _USUAL[key] for key in _USUAL):
        raise DeepStateError(
            "ONNX has no operators for the way in which this model splits its texts. Export it "
            "with --format keras, or split them in model.preprocess."
        )
    recipe = {
        "kind": "text",
        "split": "ascii",
        "filters": string.punctuation,
        "ids": {str(word): n for n, word in enumerate(layer.get_vocabulary()) if n > 1},
        "unknown": 1,
        "steps": settings["output_sequence_length"],
        "padding": "post",
        "truncating": "post",
    }
    graph, ids = flatten(model), keras.Input((recipe["steps"],), dtype="int32")
    (slot,) = next(node.outputs for node in graph.nodes if node.operation is layer)
    (scores,) = graph.run({slot: ids}, [class_output(graph)])
    return keras.Model(ids, scores), Encoder(recipe)


def onnx_graph(model: keras.Model, inputs: Inputs) -> Any:
    """The model's class scores alone, for inputs like these."""
    if runtime.NAME != "tensorflow":
        raise DeepStateError("This model converts to ONNX only with KERAS_BACKEND=tensorflow.")
    import tensorflow as tf
    import tf2onnx

    shapes = [(None, *array.shape[1:]) for array in inputs.arrays]
    if (functional := as_functional(model)) is not None:
        shapes = [(None, *x.shape[1:]) for x in functional.inputs]
        model = keras.Model(functional.inputs, class_tensor(model))
    specs = [
        tf.TensorSpec(shape, dtype, f"input_{number}")
        for number, (shape, dtype) in enumerate(zip(shapes, inputs.dtypes, strict=True))
    ]
    call = tf.function(lambda *given: model(list(given), training=False))
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # The export's check finds what fails.
    try:
        with runtime.running_on("cpu"):
            return tf2onnx.convert.from_function(call, specs, opset=OPSET)[0]
    except Exception as error:
        raise DeepStateError(
            f"The model cannot be converted to ONNX ({gist(error)}). Export it with --format keras."
        ) from error
