"""A Keras model as a `Backend`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from deepstate.errors import InputError
from deepstate.models.backend import Backend, Expectations
from deepstate.models.errors import Diverged, NotTrainableError, gist
from deepstate.models.generic.outputs import membership
from deepstate.models.inputs import Array, Inputs
from deepstate.models.keras import copying, runtime
from deepstate.models.keras.graph import flatten, join
from deepstate.models.keras.inputs import prepare
from deepstate.models.keras.internals import all_layers, as_functional, structures
from deepstate.models.keras.io.loading import load_model as load
from deepstate.models.keras.io.saving import save_model
from deepstate.models.keras.merging import without_merger
from deepstate.models.keras.outputs import class_count, class_output, class_tensor
from deepstate.models.keras.partition import is_recurrent, makes_mask, padding_of
from deepstate.models.keras.tracing.tracer import KerasTracer, output_form
from deepstate.models.keras.training.trainer import training
from deepstate.models.records import ModelRecord
from deepstate.models.training import Labeled, Plan, Trainer

FILE = "model.keras"
_SCALING = (layers.Rescaling, layers.Normalization, layers.BatchNormalization, layers.Embedding)


class KerasBackend(Backend):
    framework, runtime = "keras", runtime.NAME

    def __init__(self, model: keras.Model) -> None:
        self.model, self.roles = model, {}

    @cached_property
    def expectations(self) -> Expectations:  # type: ignore[override]
        functional = as_functional(self.model)
        specs = functional.inputs if functional is not None else []
        embeddings = all_layers(self.model, layers.Embedding)
        maskings = all_layers(self.model, layers.Masking)
        return Expectations(
            inputs=len(specs) or 1,
            strings=bool(specs) and specs[0].dtype == "string",
            shape=tuple(specs[0].shape[1:]) if specs else (None,),
            vocabulary_size=max((layer.input_dim for layer in embeddings), default=None),
            masked=any(map(makes_mask, all_layers(self.model))),
            mask_value=padding_of(maskings[0]) if maskings else 0.0,
            scales_itself=_scales_itself(self.model),
            declared=True,
        )

    def prepare(self, inputs: Any) -> Inputs:
        prepared = prepare(self.model, inputs)
        embeds = any(hasattr(x, "embeddings_initializer") for x in all_layers(self.model))
        return replace(prepared, tokens=embeds)

    def resolve_device(self, device: str) -> str:
        return runtime.resolve_device(device)

    def tracer(self, inputs: Inputs, device: str, batch_size: int | None = None) -> KerasTracer:
        return KerasTracer(self.model, inputs, device, batch_size, one_class=not self.multi_label)

    def save(self, folder: Path, record: ModelRecord) -> ModelRecord:
        save_model(self.model, folder / FILE)
        return record

    def unknown_words(self, inputs: Inputs) -> float | None:
        # A TextVectorization pads with 0, and gives 1 for a word that it lacks.
        tokens = self.tracer(inputs, "cpu").tokens()
        return float(np.mean(tokens[tokens != 0] == 1)) if tokens.any() else None

    def for_single_steps(self) -> "KerasBackend":
        return self._with(copying.with_one_step(self.model))

    def as_multi_label(self) -> "KerasBackend":
        """A model that gives logits gets its sigmoids."""
        model = self.model
        if output_form(model) == "logits":
            sigmoids = layers.Activation("sigmoid", name="sigmoids")(class_tensor(model))
            model = join(structures(as_functional(model))[0], sigmoids, model.name)
        result = self._with(model)
        result.multi_label = True
        return result

    def merged(self, groups: Sequence[int]) -> "KerasBackend":
        """By a layer in the model, so that its file gives the merged classes wherever it goes."""
        form = output_form(self.model)
        return self._with(copying.with_merged_classes(self.model, membership(groups), form))

    def word_vectors(self, *, frozen: bool) -> Array | None:
        found = all_layers(self.model, layers.Embedding)
        fits = len(found) == 1 and (found[0].trainable or frozen)
        return np.asarray(found[0].get_weights()[0]) if fits else None

    def copy_to_train(
        self, plan: Plan, word_vectors: Array | None, *, scratch: bool
    ) -> "KerasBackend":
        model, classes = self.model, plan.targets.shape[1]
        try:
            with runtime.running_on(plan.device):
                if word_vectors is not None:
                    model = copying.with_word_vectors(model, word_vectors)
                if classes > _count_classes(model, plan):
                    form = KerasTracer(model, plan.inputs, plan.device).form
                    model = copying.with_more_classes(model, classes, form)
                if scratch:
                    model = copying.reinitialized(model, plan.seed)
                elif model is self.model:
                    model = copying.copy_model(model)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise NotTrainableError(
                f"The model cannot be retrained here, since Keras cannot rebuild it with {classes} "
                f"classes ({gist(error)}). Train it yourself and start a workspace with it."
            ) from error
        return self._with(model)

    def trainer(self, plan: Plan) -> AbstractContextManager[Trainer]:
        return training(self.model, plan)

    def train_by(self, function: Callable[..., Any], plan: Plan, held: Labeled | None) -> None:
        validation = None if held is None else (_as_given(held.inputs), held.labels)
        keras.utils.set_random_seed(plan.seed % 2**32)
        with runtime.running_on(plan.device):
            given = function(self.model, _as_given(plan.inputs), plan.labels, validation, plan.seed)
        trained = given if isinstance(given, keras.Model) else self.model
        if not all(np.isfinite(weight).all() for weight in trained.get_weights()):
            raise Diverged
        if trained.output_shape != self.model.output_shape:
            raise InputError(
                f"train.function returned a model with outputs {trained.output_shape}, but the "
                f"classes need {self.model.output_shape}."
            )
        self.model = trained

    def _with(self, model: keras.Model) -> "KerasBackend":
        return KerasBackend(model).following(self)


def adopt(model: keras.Model) -> KerasBackend:
    return KerasBackend(model)


def restore(folder: Path, record: ModelRecord, built: Any) -> KerasBackend:
    return KerasBackend(load(folder / FILE, record.custom_objects, record.trust, None))


def _count_classes(model: keras.Model, plan: Plan) -> int:
    """A lone merged class has an output for a rival beside it, which is no class."""
    _, members = without_merger(model)
    if members is not None:
        return int(members.shape[1])
    return class_count(class_output(flatten(model, plan.inputs.batch(slice(1)))))


def _as_given(inputs: Inputs) -> Any:
    arrays = inputs.batch(slice(None))
    if inputs.names:
        return dict(zip(inputs.names, arrays, strict=True))
    return arrays[0] if len(arrays) == 1 else arrays


def _scales_itself(model: keras.Model) -> bool:
    if as_functional(model) is None:
        return bool(all_layers(model, layers.Rescaling))
    for node in flatten(model).nodes:
        if isinstance(node.operation, _SCALING):
            return True
        if is_recurrent(node) or getattr(node.operation, "weights", None):
            break
    return False
