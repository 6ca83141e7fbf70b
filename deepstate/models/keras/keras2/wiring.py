"""A whole model, from the description that any Keras since 2.0 saved of it."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import layers, tree

from deepstate.errors import InputError
from deepstate.models.keras.graph import join
from deepstate.models.keras.keras2.layers import Context, make_layer, missing

_CONSTANT = "_CONSTANT_VALUE"


def decode(value: Any) -> Any:
    """Undo the ways in which Keras wrote tuples, slices and arrays into JSON."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: decode(item) for key, item in value.items()}
    kind, config = value.get("class_name"), value.get("config")
    if kind in ("__tuple__", "TensorShape"):
        return tuple(value["items"] if "items" in value else config["value"] if config else ())
    if kind in ("__numpy__", "__tensor__"):
        return np.array(config["value"], config["dtype"])
    if kind == "__slice__":
        return slice(config["start"], config["stop"], config["step"])
    if kind == "__ellipsis__":
        return ...
    return value["value"] if value.get("type") == "ndarray" else value


def make(item: Mapping[str, Any], context: Context) -> Any:
    """The model or layer that a description stands for, with fresh weights."""
    config = item["config"]
    if item["class_name"] == "Sequential":
        made = _sequential(item, context)
    elif isinstance(config, dict) and "input_layers" in config:
        made = _functional(config, context)
    elif item["class_name"] in ("Model", "Functional"):
        raise missing("model class", item["class_name"])
    else:
        made = make_layer(item, context)
    context.saved_as[id(made)] = item["class_name"]
    return made


def _items(item: Mapping[str, Any]) -> list[dict[str, Any]]:
    # Before Keras 2.2.3, a Sequential's config was the bare list of its layers.
    config = item["config"]
    return config if isinstance(config, list) else list(config["layers"])


def _sequential(item: Mapping[str, Any], context: Context) -> Any:
    items = _items(item)
    config = item["config"] if isinstance(item["config"], dict) else {}
    members = [make(x, context) for x in items if x["class_name"] != "InputLayer"]
    model = keras.Sequential(name=config.get("name", f"sequential_{len(context.members)}"))
    if (symbol := _first_input(item, members)) is not None:
        model.add(symbol)
    for layer in members:
        model.add(layer, rebuild=layer is members[-1])
    context.members[id(model)] = members
    return model


def _first_input(item: Mapping[str, Any], members: list[Any]) -> Any:
    config = item["config"] if isinstance(item["config"], dict) else {}
    first = _items(item)[0]
    while first["class_name"] == "Sequential":
        first = _items(first)[0]
    inner = first["config"].get("layer", {}).get("config", {})
    shape = (
        first["config"].get("batch_input_shape")
        or first["config"].get("batch_shape")
        or config.get("build_input_shape")
        or item.get("build_config", {}).get("input_shape")
        or inner.get("batch_input_shape")
        or ((None, None) if first["class_name"] == "Embedding" else None)
    )
    if shape is None:
        return None
    given = first["config"] if first["class_name"] == "InputLayer" else {}
    if first["class_name"] == "TextVectorization":
        given = {"dtype": "string"}
    return _input(given | {"batch_shape": shape}, members)


def _input(config: Mapping[str, Any], members: list[Any]) -> Any:
    rows, *shape = config.get("batch_shape") or config["batch_input_shape"]
    stateful = any(getattr(layer, "stateful", False) for layer in members)
    return keras.Input(
        batch_shape=(rows if stateful else None, *shape),
        dtype=config.get("dtype") or "float32",
        name=config.get("name", "input_layer").replace("/", "_"),
    )


def _functional(config: Mapping[str, Any], context: Context) -> Any:
    items = {item["name"]: item for item in config["layers"]}
    made = {n: make(x, context) for n, x in items.items() if x["class_name"] != "InputLayer"}
    members = list(made.values())
    inputs = {n: _input(x["config"], members) for n, x in items.items() if n not in made}
    # Keras 2 mostly, but not always, counts a nested model's own graph as its first call.
    skipped = dict.fromkeys(items, 0)
    nodes = [item["inbound_nodes"] for item in items.values()]
    for name, number, *_ in _references([nodes, config["output_layers"]], items):
        skipped[name] = max(skipped[name], number + 1 - len(items[name]["inbound_nodes"]))

    @functools.cache
    def call(name: str, number: int) -> list[Any]:
        if name in inputs:
            return [inputs[name]]
        args, kwargs = _arguments(items[name]["inbound_nodes"][number - skipped[name]])
        args, kwargs = resolve(args), resolve(kwargs)
        if isinstance(made[name], layers.RNN | layers.Bidirectional) and tree.is_nested(args[0]):
            first, *states = args[0]
            args, kwargs = [first], kwargs | ({"initial_state": states} if states else {})
        if (given := kwargs.get("initial_state")) is not None:
            kwargs["initial_state"] = _states(given)
        return list(tree.flatten(made[name](*args, **kwargs)))

    def resolve(value: Any) -> Any:
        if reference := _reference(value, items):
            return call(reference[0], reference[1])[reference[2]]
        if isinstance(value, list) and len(value) >= 3 and _is_text(value[0], _CONSTANT):
            return value[2]
        if isinstance(value, dict):
            return {key: resolve(item) for key, item in value.items()}
        return type(value)(map(resolve, value)) if isinstance(value, list | tuple) else value

    for name in made:  # In the file's order, which keeps the recursion shallow.
        for number in range(len(items[name]["inbound_nodes"])):
            call(name, number + skipped[name])
    ends = [resolve(config[key]) for key in ("input_layers", "output_layers")]
    ends = [x[0] if isinstance(x, list) and len(x) == 1 else x for x in ends]
    model = join(ends[0], ends[1], config.get("name"))
    context.members[id(model)] = members
    return model


def _states(given: Any) -> list[Any]:
    """Keras 2 saves a constant state as lists of numbers."""
    if isinstance(given, list) and isinstance(given[0], list) and np.isscalar(given[0][0]):
        given = [given]
    listed = given if isinstance(given, list | tuple) else [given]
    return [np.array(x, np.float32) if isinstance(x, list) else x for x in listed]


def _is_text(value: Any, *among: str) -> bool:
    return isinstance(value, str) and value in among


def _reference(value: Any, names: Mapping[str, Any]) -> list[Any] | None:
    """[layer, call, output] if the value stands for a tensor."""
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        return list(value["config"]["keras_history"])
    listed = isinstance(value, list | tuple) and len(value) in (3, 4)
    return list(value) if listed and _is_text(value[0], *names) else None


def _references(value: Any, names: Mapping[str, Any]) -> Iterator[list[Any]]:
    if reference := _reference(value, names):
        yield reference
        value = reference[3:]
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item, names)


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict) and "args" in node:
        return list(node["args"]), node.get("kwargs", {})
    # Keras 2 lists the tensors of the first argument, each with the call's other arguments.
    if isinstance(node, list) and len(node) == 1 and isinstance(node[0], list):
        node = node[0]
    first = node
    while not (isinstance(first, list) and isinstance(first[0], str)):
        first = next(iter(first.values())) if isinstance(first, dict) else first[0]
    kwargs = first[3] if len(first) > 3 else {}
    return [node], {key: value for key, value in kwargs.items() if value is not None}


def require_built(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise InputError("it describes a single layer, not a model")
    if not model.built:
        raise InputError(
            "it does not say what shape its input has. Save the model again after calling it once"
        )
