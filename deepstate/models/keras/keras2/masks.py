"""Pass masks on as the Keras that saved a model did.

Keras 3.16 drops a mask behind a recurrent layer, where all versions before it kept it, and Keras 3
merges, scales and attends over masked steps otherwise than Keras 2. A model to which that matters
is wired anew, with each mask as an explicit argument. It then predicts the same wherever it is
saved and loaded. So is one whose constant initial states tie it to a batch size.
"""

import functools
import inspect
import re
from typing import Any

import keras
from keras import layers, ops, tree

from deepstate.models.keras.graph import Node, Slot, flatten, for_each_row, join, with_mask
from deepstate.models.keras.internals import as_functional, mask_of, structures, takes_mask
from deepstate.models.keras.partition import makes_mask

_DROPPING = (layers.RNN, layers.Bidirectional, layers.TimeDistributed)
_DROPPING_IN_KERAS_2 = (layers.Identity, layers.Normalization, layers.Rescaling)
_MERGING = (
    layers.Add,
    layers.Average,
    layers.Concatenate,
    layers.Maximum,
    layers.Minimum,
    layers.Multiply,
    layers.Subtract,
)


def with_masks_of(version: str, model: Any) -> Any:
    """The model itself, or a flat functional one on the same layers."""
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    old, functional = release < (3,), as_functional(model)
    if functional is None:
        return model
    graph = flatten(model)
    sources = [node.outputs[0] for node in graph.nodes if makes_mask(node.operation)]
    differs = release < (3, 16) and any(_differs(x, old) for x in graph.downstream(sources))
    freed = any(node.operation is for_each_row for node in graph.nodes)
    if not (differs or freed):
        return model

    values = {
        slot: keras.Input(x.shape[1:], None if freed else x.shape[0], x.dtype, name=x.name)
        for slot, x in zip(graph.inputs, functional.inputs, strict=True)
    }
    for node in graph.nodes:
        args, kwargs = node.arguments(values)
        layer = node.operation
        results = _call(layer, args, kwargs, release) if differs else layer(*args, **kwargs)
        values.update(zip(node.outputs, tree.flatten(results), strict=True))

    def like(structure: Any, slots: list[Slot]) -> Any:
        return tree.pack_sequence_as(structure, [values[slot] for slot in slots])

    inputs, outputs = structures(functional)
    return join(like(inputs, graph.inputs), like(outputs, graph.outputs), model.name)


def _differs(node: Node, old: bool) -> bool:
    layer = node.operation
    timed = len(node.outputs[0].shape) > 2
    if isinstance(layer, _DROPPING):
        return timed and not layer.supports_masking
    return (
        old
        and timed
        and isinstance(layer, (*_MERGING, *_DROPPING_IN_KERAS_2, layers.MultiHeadAttention))
    )


def _call(
    layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], release: tuple[int, ...]
) -> Any:
    if not isinstance(layer, keras.Layer) or not args:
        return layer(*args, **kwargs)
    if isinstance(layer, layers.MultiHeadAttention):
        return _attend(
            layer, inspect.signature(layer.call).bind(*args, **kwargs).arguments, release
        )
    masks, old = tree.map_structure(mask_of, args[0]), release < (3,)
    present = list({id(mask): mask for mask in tree.flatten(masks) if mask is not None}.values())
    if not present:
        return layer(*args, **kwargs)
    if old and isinstance(layer, _DROPPING_IN_KERAS_2):
        return layer(ops.copy(args[0]))
    along_time = isinstance(layer, layers.Concatenate) and layer.axis % len(args[0][0].shape) == 1
    if old and isinstance(layer, _MERGING) and not along_time:
        # Keras 2 merges the values whatever the masks say, and masks what any input masks.
        merged = layer([ops.copy(x) for x in args[0]])
        return with_mask(merged, functools.reduce(ops.logical_and, present))
    if takes_mask(layer) and all(x is None for x in tree.flatten(kwargs.get("mask"))):
        kwargs["mask"] = masks
    result = layer(*args, **kwargs)
    if isinstance(layer, _DROPPING):
        for output in tree.flatten(result):
            if len(output.shape) > 2:
                with_mask(output, present[0])
    return result


def _attend(layer: Any, given: dict[str, Any], release: tuple[int, ...]) -> Any:
    roles = [role for role in ("query", "value", "key") if given.get(role) is not None]
    masks = {f"{role}_mask": mask_of(given[role]) for role in roles}
    # A copy has no mask, so the layer sees just those that it is given.
    bare = {role: ops.copy(given[role]) for role in roles}
    others = {name: x for name, x in given.items() if name not in bare}
    if release < (2, 10):  # It neither read masks nor passed them on.
        others = {name: x for name, x in others.items() if name not in masks}
        return layer(bare.pop("query"), **bare, **others)
    others |= {name: mask for name, mask in masks.items() if others.get(name) is None}
    query, asking = bare.pop("query"), others["query_mask"]
    output, *scores = tree.flatten(layer(query, **bare, **others))
    if release < (3,) and asking is not None and len(output.shape) == 3:
        # A masked step attends evenly to all steps in Keras 2, and to none in Keras 3.
        means = {role: ops.mean(x, axis=1, keepdims=True) for role, x in bare.items()}
        output = ops.where(ops.expand_dims(asking, -1), output, layer(query, **means))
    with_mask(output, asking)
    return (output, *scores) if scores else output
