"""Put the weights of an HDF5 file into a rebuilt model."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import h5py
import keras
import numpy as np
from keras import layers

from deepstate.errors import InputError
from deepstate.models.inputs import Array
from deepstate.models.keras.internals import all_layers, own_variables, to_snake_case
from deepstate.models.keras.keras2.layers import Context

Named = list[tuple[str, Array]]

# Keras 2's hard sigmoid of z is Keras 3's of 1.2 z.
_STRETCH = 1.2
_LISTS_OF_LAYERS = ("layers", "_layer_checkpoint_dependencies")


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def load_weights(model: Any, file: Any, context: Context, assets: dict[str, bytes]) -> None:
    """`file` is a whole model's or holds weights alone, in either of Keras's two layouts."""
    root = file.get("model_weights", file)
    if any(name.startswith("layer_names") for name in root.attrs):
        _load_by_layer(model, root, context)
    else:
        _load_by_path(model, file, context, assets)
    flipped = text(file.attrs.get("backend")) == "theano"
    for layer in all_layers(model):
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
        elif context.old and _has_hard_gates(layer):
            _stretch_gates(layer)
        elif flipped and isinstance(layer, layers.Conv1D | layers.Conv2D):
            # Theano convolves where the others correlate.
            layer.kernel.assign(np.flip(layer.kernel.numpy(), tuple(range(layer.rank))).copy())


def _names(group: Any, key: str) -> list[str]:
    # A list too long for one HDF5 attribute is saved in numbered parts.
    parts = [key] if key in group.attrs else []
    while f"{key}{len(parts)}" in group.attrs:
        parts.append(f"{key}{len(parts)}")
    return [text(name) for part in parts for name in group.attrs[part]]


def _array(dataset: Any) -> Array:
    if dataset.external or dataset.is_virtual:
        raise InputError("its weights point to other files, which are not opened")
    return np.asarray(dataset)


def _members(model: Any, context: Context) -> list[Any]:
    members = context.members.get(id(model), model.layers)
    return [layer for layer in members if getattr(layer, "weights", None)]


def _load_by_layer(model: Any, root: Any, context: Context) -> None:
    stored = {}
    for name in _names(root, "layer_names"):
        if weights := [(w, _array(root[name][w])) for w in _names(root[name], "weight_names")]:
            stored[name.replace("/", "_")] = weights
    members = _members(model, context)
    if len(stored) != len(members):
        raise InputError(
            f"the weights are for {len(stored)} layers, but the model has {len(members)} with "
            "weights. Check that the files belong together, and that no custom layer is missing"
        )
    # Weights saved in another run have other numbers in their names, but the same order.
    by_name = set(stored) == {layer.name for layer in members}
    for layer, weights in zip(members, stored.values(), strict=True):
        _fill(layer, stored[layer.name] if by_name else weights, context)


def _fill(layer: Any, weights: Named, context: Context) -> None:
    """Keras 2 lists a layer's trainable weights first; names, where they help, are surer."""
    parts = _members(layer, context) if id(layer) in context.members else [layer]
    shares = [[w for w in weights if part.name in w[0].split("/")[:-1]] for part in parts]
    counts = [len(share) for share in shares]
    if (
        parts != [layer]
        and counts == [len(p.weights) for p in parts]
        and sum(counts) == len(weights)
    ):
        for part, share in zip(parts, shares, strict=True):
            _fill(part, share, context)
        return
    variables = [v for part in parts for v in part.trainable_weights]
    variables += [v for part in parts for v in part.non_trainable_weights]
    _assign(layer, variables, [array for _, array in weights])


def _load_by_path(model: Any, file: Any, context: Context, assets: dict[str, bytes]) -> None:
    """The layout of `.keras` and `.weights.h5`, where a path follows the layers' attributes."""
    arrays: dict[str, Array] = {}

    def note(path: str, item: Any) -> None:
        path = _plain_path(path)
        if isinstance(item, h5py.Dataset) and not path.startswith(("optimizer", "metrics")):
            arrays[path] = _array(item)

    file.visititems(note)
    assets = {_plain_path(path): data for path, data in assets.items()}
    folders = {path[:end] for path in [*arrays, *assets] for end in range(len(path))}
    filled: set[int] = set()
    for path, layer in _walk(model, "", folders, context):
        own = own_variables(layer)
        found = [arrays[key] for n in range(len(own) + 1) if (key := f"{path}vars/{n}") in arrays]
        if found:
            _assign(layer, own, found)
            filled.update(map(id, own))
        if (words := assets.get(f"{path}vocabulary.txt")) and hasattr(layer, "set_vocabulary"):
            tokens = words.decode().replace("\r\n", "\n").split("\n")
            numeric = isinstance(layer, layers.IntegerLookup)
            layer.set_vocabulary([int(token) for token in tokens] if numeric else tokens)
    if empty := [variable.path for variable in model.weights if id(variable) not in filled]:
        raise InputError(
            f"there are no weights for {empty[0]}. Check that the files belong together"
        )


def _plain_path(path: str) -> str:
    # Keras 2.13 named the list of layers otherwise, and wrote backslashes on Windows.
    return path.replace("\\", "/").replace(_LISTS_OF_LAYERS[1], _LISTS_OF_LAYERS[0])


def _walk(thing: Any, path: str, folders: set[str], context: Context) -> Iterator[tuple[str, Any]]:
    children: list[tuple[str, Any]]
    if isinstance(thing, keras.Layer):
        yield path, thing
        names = {f[len(path) : -1] for f in folders if re.fullmatch(f"{re.escape(path)}[^/]+/", f)}
        children = [
            (name, getattr(thing, name, None) or getattr(thing, name.lstrip("_"), None))
            for name in sorted(names - {"vars"})
        ]
        if id(thing) in context.members:
            children = [("layers", context.members[id(thing)])]
    else:
        seen: Counter[str] = Counter()
        children = []
        for item in thing.values() if isinstance(thing, dict) else thing:
            name = to_snake_case(
                context.saved_as.get(id(item), type(item).__name__).rpartition(">")[2]
            )
            children.append((f"{name}_{seen[name]}" if seen[name] else name, item))
            seen[name] += 1
    for name, child in children:
        if isinstance(child, keras.Layer | list | tuple | dict):
            yield from _walk(child, f"{path}{name}/", folders, context)


def _assign(layer: Any, variables: list[Any], arrays: list[Array]) -> None:
    if len(variables) != len(arrays):
        raise InputError(
            f'its layer "{layer.name}" has {len(variables)} weights, but the file holds '
            f"{len(arrays)} for it. If it is a custom layer, give its class as a custom object"
        )
    cells = (layers.LSTMCell, layers.GRUCell)
    places = {id(variable): place for place, variable in enumerate(variables)}
    for cell in (x for x in all_layers(layer, cells) if x.use_bias):
        start = places.get(id(cell.weights[0]))
        if start is not None and arrays[start + 2].shape == (2 * cell.kernel.shape[1],):
            arrays[start : start + 3] = _from_cudnn(cell, *arrays[start : start + 3])
    for variable, array in zip(variables, arrays, strict=True):
        shape = tuple(variable.shape)
        if np.squeeze(array).shape != tuple(size for size in shape if size != 1):
            raise InputError(
                f"its weight {variable.path} has shape {shape}, but the file holds one of "
                f"{array.shape}. Check that the files belong together"
            )
        variable.assign(array.reshape(shape))


def _from_cudnn(cell: Any, kernel: Array, recurrent: Array, bias: Array) -> list[Array]:
    """cuDNN keeps each gate's matrices transposed, and two biases a gate."""
    gates = kernel.shape[1] // cell.units
    halves = bias.reshape(2, -1)
    return [
        np.hstack([k.T.reshape(k.shape, order="F") for k in np.hsplit(kernel, gates)]),
        np.hstack([k.T for k in np.hsplit(recurrent, gates)]),
        halves.sum(axis=0) if isinstance(cell, layers.LSTMCell) else halves,
    ]


def _has_hard_gates(layer: Any) -> bool:
    cell = type(layer).__module__.startswith("keras.") and hasattr(layer, "recurrent_kernel")
    return cell and getattr(layer, "recurrent_activation", None) is keras.activations.hard_sigmoid


def _stretch_gates(cell: Any) -> None:
    # The third block of columns is the candidate, in an LSTM (i, f, c, o) and a GRU (z, r, h).
    blocks = [_STRETCH, _STRETCH, 1, _STRETCH][: 3 if isinstance(cell, layers.GRUCell) else 4]
    for variable in cell.weights:
        factors = np.repeat(blocks, variable.shape[-1] // len(blocks))
        variable.assign((variable.numpy() * factors).astype(variable.dtype))
