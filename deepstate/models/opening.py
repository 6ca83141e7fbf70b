"""Open a model with the framework that it belongs to. A framework loads on first use."""

import inspect
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from deepstate._plugins import load_object
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import DeepStateError, InputError
from deepstate.models import checks, devices
from deepstate.models.backend import Backend
from deepstate.models.encoders import Encoder, frame_of
from deepstate.models.errors import gist
from deepstate.models.exports import read_export
from deepstate.models.generic.functions import FunctionBackend
from deepstate.models.model import Model
from deepstate.models.options import ModelOptions, names_code
from deepstate.models.records import ModelRecord, read_recipe
from deepstate.models.setup import set_up
from deepstate.models.training import TrainingSet

log = logging.getLogger(__name__)


class _Framework(NamedTuple):
    """How to know a framework's models and the start of its files without importing it.

    Its module `models/NAME/backend.py` has three functions: `adopt(model)` and
    `restore(folder, record, built)` give a `Backend`, and `load(path, custom_objects, trust,
    weights)` gives the model in a file. `built` is what the user's `module:function` returned.
    """

    classes: tuple[str, ...]
    file_start: bytes | None


# A checkpoint is a zip that begins with a pickle, an older bare pickle, or safetensors.
_CHECKPOINT = rb'PK.*/data(\.pkl|/0)|\x80\x02\x8a\x0al\xfc\x9cF|.{5}\0\0\0\{"'
# Keras is first, since its models may be PyTorch's too. Its loader takes all unknown files.
_FRAMEWORKS = {
    "keras": _Framework(("keras.Model", "tf_keras.Model"), None),
    "torch": _Framework(("torch.nn.Module",), _CHECKPOINT),
    "onnx": _Framework(("onnx.ModelProto",), rb"\x08"),
}


def adopt(model: Any) -> Backend:
    """What runs this model on bare arrays. None stands for inputs that are the probabilities."""
    if isinstance(model, Backend):
        return model
    for name, framework in _FRAMEWORKS.items():
        if any(_is(model, kind) for kind in framework.classes):
            backend: Backend = _module(name).adopt(model)
            return backend
    if model is None or callable(function := getattr(model, "predict_proba", model)):
        return FunctionBackend(None if model is None else function)
    raise InputError(
        f"The model is a {type(model).__module__}.{type(model).__name__}, not a Keras 3 model, a "
        "PyTorch module or a function. Open its file with deepstate.load_model(path)."
    )


def load_model(path: str, custom_objects: Any, trust: bool, weights: str | None) -> Any:
    """The model itself, from a file or a `module:function`."""
    if names_code(path):
        return _from_code(path, None if weights is None else Path(weights), trust)
    file = Path(path, "model.onnx") if Path(path, "model.onnx").is_file() else Path(path)
    return _module(_framework_of(file)).load(file, custom_objects, trust, weights)


# Both try a few rows, which must not reach a GPU where the settings say cpu.
@devices.defaulting_to("cpu")
def open_classifier(options: ModelOptions, schema: Schema, rows: Rows) -> Model:
    """The user's own model, set up for these rows and, where they have them, their labels."""
    if options.path is None:
        raise InputError("Set model.path to the model's file.")
    backend = adopt(
        load_model(options.path, options.custom_objects, options.trust, options.weights)
    )
    if options.function and backend.framework == "keras":
        raise InputError(f"{options.path} gives a Keras model. Save it, and name the file instead.")
    backend.function = options.function
    backend.custom_objects, backend.trust = options.custom_objects, options.trust
    if schema.separator and isinstance(backend, FunctionBackend):
        raise InputError("With data.multi_label, the model must be of Keras, PyTorch or ONNX.")
    backend = backend.as_multi_label() if schema.separator else backend
    return set_up(backend, options, schema, rows)


@devices.defaulting_to("cpu")
def open_checked(options: ModelOptions, schema: Schema, rows: Rows) -> Model:
    """The user's model, once it is seen to fit these labeled rows."""
    model = open_classifier(options, schema, rows)
    accuracy = checks.check_classifier(model, rows)
    log.info("  your model is right on %.1f%% of the rows tried", 100 * accuracy)
    return model


def train_first(
    train: Rows, validation: Rows, schema: Schema, options: ModelOptions, seed: int, device: str
) -> Model:
    """The built-in model, trained on `train`; untrained if `validation` is empty."""
    from deepstate.models.keras import builtin

    return builtin.train_first(train, validation, schema, options, seed, device)


def to_retrain(served: Model, training_set: TrainingSet, options: ModelOptions, seed: int) -> Model:
    """The served model or, where a better built-in model can now be had, that one, untrained."""
    recipe, pretrained, rows = served.encoder.recipe, training_set.pretrained, training_set.rows
    if recipe["kind"] == "text":
        lacks_subwords = pretrained is not None and pretrained.name != recipe.get("encoder")
        is_outdone = recipe["split"] != "subwords" or lacks_subwords
        how = f"on {'pretrained' if pretrained else 'learnt'} subwords"
    else:
        is_unframed = recipe["kind"] in ("series", "image") and "frame" not in recipe
        is_outdone = is_unframed and frame_of(rows, options) > 1
        how = "to read several steps at once"
    if options.path or not is_outdone:
        return served
    from deepstate.models.keras import builtin

    log.info("  building the model anew, %s", how)
    return builtin.untrained(rows, training_set.classes, options, seed, pretrained, served.task)


def placement(model: Model, device: str) -> dict[str, str]:
    """The `backend` that runs the model, and the `device` that this setting means to it."""
    return {"backend": model.backend.runtime, "device": model.backend.resolve_device(device)}


def load_classifier(folder: Path) -> Model:
    """A model that `Model.save` wrote."""
    record, recipe = ModelRecord.read(folder), read_recipe(folder)
    module = _module(record.framework) if record.framework in _FRAMEWORKS else None
    built = _build(record.function) if record.function else None
    backend: Backend = module.restore(folder, record, built) if module else adopt(built)
    backend.groups, backend.function = record.groups, record.function
    backend.custom_objects, backend.trust = record.custom_objects, record.trust
    backend.multi_label = "multi_label" in recipe
    return Model(backend, Encoder(recipe), record.classes)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a package that an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DeepStateError(
            f"This needs the package {error.name}: pip install 'deepstate-rnn[{extra}]'."
        ) from error


def _module(framework: str) -> ModuleType:
    with needing(framework):
        return import_module(f"deepstate.models.{framework}.backend")


def _is(model: Any, kind: str) -> bool:
    """Whoever holds a framework's model has imported the framework."""
    package, _, name = kind.rpartition(".")
    return isinstance(model, getattr(sys.modules.get(package), name, ()))


def _framework_of(path: Path) -> str:
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(512)
        for name, framework in _FRAMEWORKS.items():
            if framework.file_start and re.match(framework.file_start, start, re.DOTALL):
                return name
    return "keras"


def _from_code(reference: str, weights: Path | None, trust: bool) -> Any:
    model = _build(reference)
    if not _is(model, "torch.nn.Module"):
        if weights is not None:
            raise InputError(f"model.weights is set, but {reference} gives no PyTorch module.")
        return model
    if weights is None:
        log.warning("model.weights is empty, so the module is used as %s builds it.", reference)
        return model
    with needing("torch"):
        from deepstate.models.torch.files import with_weights
    return with_weights(model, weights, trust, grown=read_export(weights.parent) is not None)


def _build(reference: str) -> Any:
    """What needs no argument makes the model. Anything else is the model."""
    found = load_object(reference)
    if not inspect.isclass(found) and not (inspect.isroutine(found) and _needs_nothing(found)):
        return found
    try:
        built = found()
    except Exception as error:
        raise InputError(
            f"model.path ({reference}) failed: {gist(error)}. Name a function that takes no "
            "argument and returns the module."
        ) from error
    if built is None:
        raise InputError(f"model.path ({reference}) must return the module.")
    return built


def _needs_nothing(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return all(x.default is not x.empty or x.kind is x.VAR_KEYWORD for x in parameters)
