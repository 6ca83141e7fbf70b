"""One layer, from the settings that any Keras since 2.0 saved for it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import ops

from deepstate.errors import InputError
from deepstate.models.keras.internals import operation_modules
from deepstate.models.keras.keras2.lambdas import load_function
from deepstate.models.keras.keras2.operations import find_operation

_CUDNN = {"CuDNNLSTM": "LSTM", "CuDNNGRU": "GRU"}
_MERGES = {"sum": "Add", "mul": "Multiply", "concat": "Concatenate", "ave": "Average"}
_RENAMED = {
    "LeakyReLU": {"alpha": "negative_slope"},
    "ThresholdedReLU": {"theta": "threshold"},
}
# Settings that Keras 3 has dropped, and that have no bearing on a prediction.
_IDLE = frozenset(
    """adjustment batch_input_shape data_format enable_caching_device fused has_input_vocabulary
    implementation input_dim input_length input_shape input_spec key_shape query_shape rank
    renorm_clipping renorm_momentum trainable value_shape virtual_batch_size
    vocabulary_size""".split()  # noqa: SIM905
)
# A TextVectorization takes these, or a function of the user's.
_OWN_CHOICES = {
    "standardize": ("lower_and_strip_punctuation", "lower", "strip_punctuation"),
    "split": ("whitespace", "character"),
}
_TRAINING_ONLY = {
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}


@keras.saving.register_keras_serializable("deepstate")  # type: ignore[untyped-decorator]
def keras2_hard_sigmoid(x: Any) -> Any:
    """Its slope is 0.2. Keras 3's function of the same name has 1/6."""
    return ops.clip(0.2 * x + 0.5, 0.0, 1.0)


@dataclass
class Context:
    """What rebuilding one file needs to know, and what it notes for the weights.

    Attributes:
        old: whether Keras 2 saved the file.
        make: builds what a wrapper holds, which may be a whole model.
        members: each rebuilt model's layers, by its id, in the file's order.
        saved_as: each layer's class in the file, by its id.
    """

    custom: Mapping[str, Any]
    trust: bool
    old: bool
    make: Callable[[Mapping[str, Any], "Context"], Any]
    members: dict[int, list[Any]] = field(default_factory=dict)
    saved_as: dict[int, str] = field(default_factory=dict)

    def find(self, *names: str | None) -> Any:
        """The user's own object under one of these names, or None."""
        for name in filter(None, names):
            for spelling in (name, name.rpartition(">")[2]):
                found = self.custom.get(spelling) or keras.saving.get_registered_object(spelling)
                if found is not None:
                    return found
        return None


def missing(kind: str, name: str) -> InputError:
    return InputError(
        f'it needs the custom {kind} "{name.rpartition(">")[2]}". Give it in `custom_objects`, or '
        "name the module that defines it in model.custom_objects or --custom-objects"
    )


def make_layer(item: Mapping[str, Any], context: Context) -> Any:
    """A layer, or a function on Keras tensors, from {"class_name": ..., "config": ...}."""
    class_name, config = item["class_name"], dict(item["config"])
    if class_name in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"):
        return context.custom.get(config["name"]) or find_operation(class_name, config)
    if class_name == "Lambda":
        return _lambda(config, context)
    if context.old:
        _settle_dtype(config)
    theirs = context.find(item.get("registered_name"), class_name)
    if theirs is not None and not getattr(theirs, "__module__", "").startswith("keras."):
        return _custom(theirs, class_name, config, context)

    kind = _modernize(class_name, config) if context.old else class_name
    known = None if _is_foreign(item) else _built_in(kind, context)
    if known is not None and not issubclass(known, keras.Layer):
        return known.from_config(config)
    accepted = _parameters(known) if known else set()
    strange = [k for k, v in config.items() if k not in accepted and not _is_idle(k, v)]
    # A user's own layer may bear a built-in one's name: "Attention" often does.
    if known is None or (class_name == "Attention" and "use_scale" not in config):
        raise missing("layer", class_name)
    if strange:
        raise InputError(
            f'its layer "{config.get("name")}" has {strange[0]}={config[strange[0]]!r}, which '
            "Keras 3 does not support. Save the model again without it"
        )
    settings = {k: _setting(k, v, context) for k, v in config.items() if k in accepted}
    if kind == "Bidirectional" and settings["layer"].go_backwards:
        # Keras 2 turns the second layer round, where Keras 3 has it go backwards as well.
        turned = config["layer"] | {"config": config["layer"]["config"] | {"go_backwards": False}}
        settings["backward_layer"] = settings.get("backward_layer") or make_layer(turned, context)
    if kind == "Bidirectional" and settings.get("backward_layer") is not None:
        # It would put "backward_" in front of a name that has it already.
        settings["backward_layer"].name = settings["backward_layer"].name.removeprefix("backward_")
    return known(**{k: v for k, v in settings.items() if v is not _DEFAULT})


_DEFAULT = object()


def _is_idle(key: str, value: Any) -> bool:
    """Whether a setting that Keras 3 lacks can go without changing a prediction."""
    unset = value is None or value is False or (key == "groups" and value == 1)
    return unset or key in _IDLE or key.rpartition("_")[2] in _TRAINING_ONLY


def _is_foreign(item: Mapping[str, Any]) -> bool:
    module = item.get("module", "keras") or ""
    return module.partition(".")[0] not in ("keras", "tf_keras", "tensorflow")


def _built_in(name: str, context: Context) -> Any:
    homes = [keras.layers]
    if not context.old:  # Keras 3 saves operations, such as the one that makes a mask, as layers.
        homes += operation_modules()
    found = (getattr(home, name, None) for home in homes)
    return next((x for x in found if inspect.isclass(x) and issubclass(x, keras.Operation)), None)


def _modernize(class_name: str, config: dict[str, Any]) -> str:
    """Bring Keras 2 settings up to date in place, and return the Keras 3 class."""
    for old, new in _RENAMED.get(class_name, {}).items():
        if old in config:
            config[new] = config.pop(old)
    if class_name in ("GRU", "GRUCell", "CuDNNGRU"):
        config.setdefault("reset_after", class_name == "CuDNNGRU")
    elif class_name.startswith("BatchNormalization"):
        if isinstance(config.get("axis"), list) and len(config["axis"]) == 1:
            (config["axis"],) = config["axis"]
        return "BatchNormalization"
    elif class_name == "Merge" and config.get("mode") in _MERGES:
        kind, name, axis = _MERGES[config["mode"]], config["name"], config.get("concat_axis", -1)
        config.clear()
        config.update({"name": name} | ({"axis": axis} if kind == "Concatenate" else {}))
        return kind
    if config.get("recurrent_activation") == "hard_sigmoid":
        # Keras 3's is the same curve, stretched. `weights` stretches the gates to match, and the
        # model stays one that Keras alone can load.
        config["recurrent_activation"] = keras.activations.hard_sigmoid
    return {"ThresholdedReLU": "ReLU", **_CUDNN}.get(class_name, class_name)


def _settle_dtype(config: dict[str, Any]) -> None:
    dtype = config.pop("dtype", None)
    if isinstance(dtype, dict):
        dtype = dtype.get("config", {}).get("name")
    # Early versions give a first layer its input's type. Mixed precision has float32 weights.
    if dtype == "float64":
        config["dtype"] = dtype


def _parameters(known: type) -> set[str]:
    names: set[str] = set()
    for base in known.__mro__:
        if "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters
            names.update(parameters)
            if "kwargs" not in parameters:
                break
    return names


def _setting(key: str, value: Any, context: Context) -> Any:
    if key == "name":
        return value.replace("/", "_")
    if key.endswith("activation"):
        return _activation(value, context)
    if key in ("layer", "backward_layer", "cell") and value is not None:
        return context.make(value, context)
    if key in _OWN_CHOICES:
        return _text_function(key, value, context)
    if key == "vocabulary" and isinstance(value, list):
        return value or None  # Empty where the words lie in a file beside the weights.
    if key == "cells":
        return [make_layer(cell, context) for cell in value]
    if (home := _TRAINING_ONLY.get(key.rpartition("_")[2])) and isinstance(value, dict):
        try:
            settings = {k: v for k, v in value["config"].items() if k != "dtype"}
            found = context.find(value["class_name"]) or getattr(home, value["class_name"])
            return found.from_config(settings)
        except (AttributeError, KeyError, TypeError, ValueError):
            return _DEFAULT  # The weights come from the file, so no prediction depends on it.
    if key == "dtype" and isinstance(value, dict):
        return value["config"]["name"]
    return value


def _text_function(key: str, value: Any, context: Context) -> Any:
    name = value["config"] if isinstance(value, dict) else value
    if name is None or name in _OWN_CHOICES[key]:
        return name
    name = name if isinstance(name, str) else key  # A lambda has no name of its own.
    if (function := context.find(name)) is None:
        raise missing("function", name)
    return function


def _activation(value: Any, context: Context) -> Any:
    if isinstance(value, dict):
        if value["class_name"] != "function":
            return make_layer(value, context)
        value = value["config"]
    if not isinstance(value, str):
        return value
    if theirs := context.find(value):
        return theirs
    if value == "hard_sigmoid" and context.old:
        return keras2_hard_sigmoid
    try:
        return keras.activations.get(value.removesuffix("_v2"))
    except ValueError:
        raise missing("function", value) from None


def _custom(theirs: Any, name: str, config: dict[str, Any], context: Context) -> Any:
    config.pop("batch_input_shape", None)
    bases = theirs.__mro__ if inspect.isclass(theirs) else type(theirs).__mro__
    if any(base.__module__.startswith("tf_keras") for base in bases):
        raise InputError(
            f'the custom layer "{name}" is written on tf_keras. Derive it from keras.layers.Layer'
        )
    with keras.saving.custom_object_scope(dict(context.custom)):
        return theirs.from_config(config) if hasattr(theirs, "from_config") else theirs(**config)


def _lambda(config: dict[str, Any], context: Context) -> Any:
    name, stored = config["name"], config["function"]
    if isinstance(stored, dict) and stored["class_name"] == "function":
        stored = stored["config"]
    if isinstance(stored, str) and config.get("function_type") != "lambda":
        function = context.find(name, stored)
        if function is None:
            raise missing("function", stored)
    else:
        function = load_function(name, stored, context.custom, context.trust)
    mask = config.get("mask")
    if mask is not None:
        mask = load_function(f"{name}_mask", mask, context.custom, context.trust)
    return keras.layers.Lambda(function, mask=mask, arguments=config.get("arguments"), name=name)
