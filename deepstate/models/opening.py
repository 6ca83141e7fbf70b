"""Open a model with the framework that it belongs to. A framework loads on first use."""

import inspect
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, cast

from deepstate._files import read_json
from deepstate._plugins import load_object
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import DeepStateError, InputError
from deepstate.models import checks, devices
from deepstate.models.encoders import Encoder
from deepstate.models.errors import gist
from deepstate.models.exports import read_export
from deepstate.models.generic.classifier import FORMAT, Classifier, Storable, set_up
from deepstate.models.generic.functions import FunctionPredictor
from deepstate.models.generic.predictor import EnginePredictor
from deepstate.models.options import ModelOptions, names_code
from deepstate.models.predictor import Predictor
from deepstate.models.protocol import Model

log = logging.getLogger(__name__)

Framework = Literal["keras", "torch", "onnx"]


def adopt(model: Any) -> Predictor:
    """What runs this model on bare arrays. None stands for inputs that are the probabilities."""
    if isinstance(model, EnginePredictor):
        return model
    # Under the PyTorch backend, a Keras model is a module too.
    if _is(model, "keras", "Model") or _is(model, "tf_keras", "Model"):
        from deepstate.models.keras.predictor import KerasPredictor

        return KerasPredictor(model)
    if _is(model, "torch.nn", "Module"):
        from deepstate.models.torch.predictor import TorchPredictor

        return TorchPredictor(model)
    if _is(model, "onnx", "ModelProto"):
        from deepstate.models.onnx.predictor import OnnxModel

        return OnnxModel(model)
    if model is None or callable(function := getattr(model, "predict_proba", model)):
        return FunctionPredictor(None if model is None else function)
    raise InputError(
        f"The model is a {type(model).__module__}.{type(model).__name__}, not a Keras 3 model, a "
        "PyTorch module or a function. Open its file with deepstate.load_model(path)."
    )


def load_model(path: str, custom_objects: Any, trust: bool, weights: str | None) -> Any:
    """The model itself, from a file or a `module:function`."""
    if names_code(path):
        return _from_code(path, None if weights is None else Path(weights), trust)
    match _framework_of(file := _model_file(Path(path))):
        case "onnx":
            with needing("onnx"):
                from deepstate.models.onnx.predictor import load_graph
            model = load_graph(file)
            if export := read_export(file):
                export.attach(model, trust)
            return model
        case "torch":
            with needing("torch"):
                from deepstate.models.torch.files import whole_module
            return whole_module(file, trust)
    from deepstate.models.keras.io import loading

    return loading.load_model(path, custom_objects, trust, weights=weights)


# Both try a few rows, which must not reach a GPU where the settings say cpu.
@devices.defaulting_to("cpu")
def open_classifier(options: ModelOptions, schema: Schema, rows: Rows) -> Model:
    """The user's own model, set up for these rows and, where they have them, their labels."""
    if options.path is None:
        raise InputError("Set model.path to the model's file.")
    if options.file and _framework_of(_model_file(Path(options.file))) == "keras":
        from deepstate.models.keras import classifier

        return classifier.open_classifier(options, schema, rows)
    model = load_model(options.path, None, options.trust, options.weights)
    return set_up(_storable(model, options.function), options, schema, rows)


@devices.defaulting_to("cpu")
def open_checked(options: ModelOptions, schema: Schema, rows: Rows) -> Model:
    """The user's model, once it is seen to fit these labeled rows."""
    model = open_classifier(options, schema, rows)
    accuracy = checks.check_classifier(cast(checks.Classifier, model), rows)
    log.info("  your model is right on %.1f%% of the rows tried", 100 * accuracy)
    return model


def train_first(
    train: Rows, validation: Rows, schema: Schema, options: ModelOptions, seed: int, device: str
) -> Model:
    """The built-in model, trained on `train`; untrained if `validation` is empty."""
    from deepstate.models.keras import backend, first_model

    with backend.running_on(backend.resolve_device(device)):
        return first_model.train_first(train, validation, schema, options, seed)


def placement(model: Model, device: str) -> dict[str, str]:
    """The `backend` that runs the model, and the `device` that this setting means to it."""
    if isinstance(model, Classifier):
        predictor = model.predictor
        return {"backend": predictor.backend, "device": predictor.resolve_device(device)}
    from deepstate.models.keras import backend

    return {"backend": backend.NAME, "device": backend.resolve_device(device)}


def load_classifier(folder: Path) -> Model:
    """A model that `Model.save` wrote."""
    about, recipe = read_json(folder / "classifier.json"), read_json(folder / "preprocessing.json")
    if "framework" not in about:
        from deepstate.models.keras import classifier

        return classifier.load_classifier(folder)
    if max(about["format"], recipe.pop("format")) > FORMAT:
        raise DeepStateError(f"{folder} was written by a newer DeepState. Upgrade to read it.")
    function, predictor = about.get("function"), None
    if about["framework"] == "torch":
        with needing("torch"):
            from deepstate.models.torch.predictor import restore
        predictor = restore(folder, function and _build(function), about)
    stored = predictor or _storable(
        load_model(function or str(folder), None, False, None), function
    )
    stored.groups = about["groups"] and tuple(about["groups"])
    return Classifier(stored, Encoder(recipe), about["classes"])


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a package that an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DeepStateError(
            f"This needs the package {error.name}: pip install 'deepstate-rnn[{extra}]'."
        ) from error


def _is(model: Any, package: str, name: str) -> bool:
    """Whoever holds a framework's model has imported the framework."""
    return isinstance(model, getattr(sys.modules.get(package), name, ()))


def _model_file(path: Path) -> Path:
    return path / "model.onnx" if (path / "model.onnx").is_file() else path


def _framework_of(path: Path) -> Framework:
    """By the content. Keras's loader explains what is none of the three."""
    if not path.is_file():
        return "keras"
    with path.open("rb") as stream:
        start = stream.read(512)
    # A checkpoint is a zip that begins with a pickle or, before PyTorch 1.6, a magic number.
    zipped = start.startswith(b"PK") and (b"/data.pkl" in start or b"/data/0" in start)
    if zipped or start.startswith(b"\x80\x02\x8a\x0al\xfc\x9cF") or start[5:10] == b'\0\0\0{"':
        return "torch"
    return "onnx" if start.startswith(b"\x08") else "keras"


def _storable(model: Any, function: str | None) -> Storable:
    predictor = adopt(model)
    if not isinstance(predictor, Storable):
        raise InputError(f"{function} gives a Keras model. Save it, and name the file instead.")
    predictor.function = function
    return predictor


def _from_code(reference: str, weights: Path | None, trust: bool) -> Any:
    model = _build(reference)
    if not _is(model, "torch.nn", "Module"):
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
