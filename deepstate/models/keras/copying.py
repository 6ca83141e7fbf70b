"""Copies of a model: exact, with new weights, or with more classes."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import keras
import numpy as np
from keras import layers
from scipy.linalg import block_diag

from deepstate.errors import DeepStateError
from deepstate.models.errors import NotTrainableError
from deepstate.models.keras import cudnn
from deepstate.models.keras.graph import flatten
from deepstate.models.keras.internals import SafeModeScope, all_layers, as_functional
from deepstate.models.keras.merging import Members, with_merger, without_merger
from deepstate.models.keras.outputs import Form, class_count, class_output
from deepstate.models.keras.runtime import hush_mask_warning

Edit = Callable[[dict[str, Any]], None]


def custom_objects_of(model: keras.Model) -> dict[str, Any]:
    """The classes and functions in the model that are not Keras's own, by name."""
    found = {}
    for layer in all_layers(model):
        held = [value for value in vars(layer).values() if callable(value)]
        for thing in [layer, *held]:
            named = thing if hasattr(thing, "__name__") else type(thing)
            if not (getattr(named, "__module__", None) or "keras.").startswith("keras."):
                found[keras.saving.get_registered_name(named)] = found[named.__name__] = named
    return found


def suits_xla(model: keras.Model) -> bool:
    """Whether the model is made of Keras's own layers and functions, and holds no code or table."""
    opaque = ("Lambda", "Normalization", "TextVectorization", "StringLookup", "IntegerLookup")
    kinds = {type(layer).__name__ for layer in all_layers(model)}
    return kinds.isdisjoint(opaque) and not custom_objects_of(model)


def _rebuild(model: keras.Model, edit: Edit | None) -> Any:
    """A model of the same architecture, after `edit` has seen every object's description."""
    hush_mask_warning()
    # The model's code is running already, so there is nothing left to distrust.
    with keras.saving.custom_object_scope(custom_objects_of(model)), SafeModeScope(False):
        config = keras.saving.serialize_keras_object(model)
        loss = (config.pop("compile_config", None) or {}).get("loss")
        for item in descriptions(config):
            item.pop("compile_config", None)
            if edit:
                edit(item)
        copy = keras.saving.deserialize_keras_object(config, safe_mode=False)
    for old, new in zip(all_layers(model), all_layers(copy), strict=False):
        if isinstance(old, layers.StringLookup | layers.IntegerLookup):
            new.set_vocabulary(old.get_vocabulary())
        elif isinstance(old, layers.Lambda):
            # Its description holds the code, but not the names that the code refers to.
            new.function = old.function
    if cudnn.would_fail(copy):
        cudnn.switch_off(copy)  # Copies are made to be trained, by the user's own function too.
    if loss is not None:
        copy.compile(optimizer="adam", loss=model.loss)
    return copy


def descriptions(config: Any) -> Iterator[dict[str, Any]]:
    """Every {"class_name": ..., "config": ...} in a serialized model, outermost first."""
    if isinstance(config, dict):
        if isinstance(config.get("class_name"), str) and "config" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from descriptions(item)


def set_weights(model: keras.Model, weights: list[Any]) -> None:
    model.set_weights(weights)
    for layer in all_layers(model, layers.Normalization):
        layer.finalize_state()


def copy_model(model: keras.Model, edit: Edit | None = None) -> keras.Model:
    """An independent model with the same weights."""
    copy = _rebuild(model, edit)
    set_weights(copy, model.get_weights())
    return copy


def with_one_step(model: keras.Model) -> keras.Model:
    """For rows of one step: a model that answers at each of any count of steps, fixed to one."""
    functional = as_functional(model)
    if functional is None or any(len(x.shape) < 3 or x.shape[1] for x in functional.outputs):
        return model

    def fix(item: dict[str, Any]) -> None:
        holders = [item["config"], item.get("build_config")]
        if item["class_name"] in ("InputLayer", "Sequential"):
            for holder, key in product(
                holders, ("batch_shape", "build_input_shape", "input_shape")
            ):
                if (shape := (holder or {}).get(key)) and shape[1] is None:
                    holder[key] = (shape[0], 1, *shape[2:])

    return copy_model(model, fix)


def with_word_vectors(model: keras.Model, vectors: Any) -> keras.Model:
    """A copy whose one embedding holds these vectors, however many they are."""

    def resize(item: dict[str, Any]) -> None:
        if item["class_name"] == "Embedding":
            item["config"]["input_dim"] = len(vectors)

    (embedding,), copy = all_layers(model, layers.Embedding), _rebuild(model, resize)
    pairs = zip(model.weights, model.get_weights(), strict=True)
    set_weights(copy, [vectors if x is embedding.embeddings else values for x, values in pairs])
    return copy


def reinitialized(model: keras.Model, seed: int) -> keras.Model:
    """A copy with new trainable weights. Frozen ones, such as word vectors, are kept."""
    seeds = np.random.default_rng(seed)

    def reseed(item: dict[str, Any]) -> None:
        if isinstance(item["config"], dict) and "seed" in item["config"]:
            item["config"]["seed"] = int(seeds.integers(2**31 - 1))

    with seeded(seed):
        copy = _rebuild(model, reseed)
    pairs = zip(model.weights, copy.weights, strict=True)
    set_weights(copy, [(new if old.trainable else old).numpy() for old, new in pairs])
    return copy


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generator from which Keras draws seeds, and put it back afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def with_merged_classes(model: keras.Model, members: Members, form: Form) -> keras.Model:
    """A copy whose probabilities are the model's, times `members` (old classes, new classes)."""
    if as_functional(model) is None:
        raise DeepStateError("The classes of a subclassed model cannot be merged.")
    if form in ("sigmoid", "logit"):
        model, form = _widened(model, 2, form), "softmax" if form == "sigmoid" else "logits"
    model, earlier = without_merger(model)
    return with_merger(copy_model(model), members if earlier is None else earlier @ members, form)


def with_more_classes(model: keras.Model, classes: int, form: Form) -> keras.Model:
    """A copy with `classes` classes. It ranks the old ones as before."""
    if as_functional(model) is None:
        raise _cannot_grow("it is subclassed")
    model, members = without_merger(model)
    if members is None:
        return _widened(model, classes, form)
    members = block_diag(members, np.eye(classes - members.shape[1], dtype=np.float32))
    return with_merger(_widened(model, len(members), form), members, form)


def _widened(model: keras.Model, classes: int, form: Form) -> keras.Model:
    """A copy whose last dense layer has `classes` units."""
    graph = flatten(model)
    nodes = graph.upstream([class_output(graph)])
    last = next((n for n in reversed(nodes) if getattr(n.operation, "weights", None)), None)
    dense = last and getattr(last.operation, "layer", last.operation)  # Inside a TimeDistributed.
    if last is None or not isinstance(dense, layers.Dense):
        raise _cannot_grow("its last layer with weights is not Dense")
    binary = form in ("sigmoid", "logit")
    after = {node.operation.name for node in [last, *graph.downstream(last.outputs)]} | {dense.name}
    settings = json.dumps(dense.get_config(), default=str)

    def widen(item: dict[str, Any]) -> None:
        config = item["config"]
        if not isinstance(config, dict) or config.get("name") not in after:
            return
        if item["class_name"] == "Dense":
            if json.dumps(config, default=str) != settings:
                return
            config.update(units=classes, trainable=True)
        else:
            item.pop("build_config", None)
        if binary and config.get("activation") == "sigmoid":
            config["activation"] = "softmax"

    grown = _rebuild(model, widen)
    if class_count(class_output(flatten(grown))) != classes:
        raise _cannot_grow("its last Dense layer does not give one score a class")
    weights = model.get_weights()
    for number, variable in enumerate(model.weights):
        if any(variable is own for own in dense.weights):
            old = weights[number]
            if binary:
                # softmax(-z / 2, z / 2) is (1 - sigmoid(z), sigmoid(z)).
                old = np.concatenate([-old / 2, old / 2], axis=-1)
            # The mean of the old scores, less a little, never wins until it has been trained.
            new = old.mean(axis=-1, keepdims=True) - (old.ndim == 1)
            weights[number] = np.concatenate([old, *[new] * (classes - old.shape[-1])], axis=-1)
    set_weights(grown, weights)
    if binary and getattr(grown, "loss", None) is not None:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=form == "logit")
        grown.compile(optimizer="adam", loss=loss)
    return grown


def _cannot_grow(reason: str) -> NotTrainableError:
    return NotTrainableError(
        f"The model cannot take a new class, since {reason}. Add the class to the model yourself "
        "and start a workspace with it."
    )
