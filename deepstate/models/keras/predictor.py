"""A Keras model as a `Predictor`, and what it shows of the inputs that it wants."""

from dataclasses import replace
from functools import partial
from typing import Any

import keras
from keras import layers

from deepstate.models.inputs import Inputs
from deepstate.models.keras import tracing
from deepstate.models.keras.anatomy import is_recurrent
from deepstate.models.keras.graph import as_functional, flatten
from deepstate.models.keras.inputs import prepare
from deepstate.models.predictor import Expectations

_SCALING = (layers.Rescaling, layers.Normalization, layers.BatchNormalization, layers.Embedding)


class KerasPredictor:
    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.predict = partial(tracing.predict, model)
        self.trace = partial(tracing.trace, model)
        self.single_step_traces = partial(tracing.single_step_traces, model)
        self.hidden_states = partial(tracing.hidden_states, model)

    def prepare(self, inputs: Any) -> Inputs:
        prepared = prepare(self.model, inputs)
        embeds = any(hasattr(x, "embeddings_initializer") for x in find_layers(self.model, object))
        return replace(prepared, tokens=embeds)


def expectations(model: keras.Model) -> Expectations:
    functional = as_functional(model)
    specs = functional.inputs if functional is not None else []
    embeddings = find_layers(model, layers.Embedding)
    masking = next(iter(find_layers(model, layers.Masking)), None)
    return Expectations(
        inputs=len(specs) or 1,
        strings=bool(specs) and specs[0].dtype == "string",
        shape=tuple(specs[0].shape[1:]) if specs else (None,),
        vocabulary_size=max((layer.input_dim for layer in embeddings), default=None),
        masked=masking is not None or any(layer.mask_zero for layer in embeddings),
        mask_value=float(masking.mask_value) if masking else 0.0,
        scales_itself=_scales_itself(model),
    )


def find_layers(model: keras.Model, kind: type) -> list[Any]:
    return [layer for layer in model._flatten_layers() if isinstance(layer, kind)]


def _scales_itself(model: keras.Model) -> bool:
    if as_functional(model) is None:
        return bool(find_layers(model, layers.Rescaling))
    for node in flatten(model).nodes:
        if isinstance(node.operation, _SCALING):
            return True
        if is_recurrent(node) or getattr(node.operation, "weights", None):
            break
    return False
