"""Feed the fused path: run what precedes the last recurrent layers, and index the real steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from deepstate.models.keras import backend
from deepstate.models.keras.anatomy import Anatomy, directions, is_recurrent, origin
from deepstate.models.keras.backend import Tensor, to_numpy, to_tensor
from deepstate.models.keras.graph import Node, Values, with_mask
from deepstate.models.keras.inputs import Array
from deepstate.models.keras.tracing.recurrence import merge, recurrent_arguments
from deepstate.models.keras.tracing.tokens import token_slot
from deepstate.models.keras.tracing.xla import cells
from deepstate.models.keras.tracing.xla.fused import Lane


def run_front(anatomy: Anatomy, lanes: list[Lane], values: Values) -> dict[str, Any]:
    """The side inputs and, unless the lanes read token ids, each core's arguments."""
    embedded = lanes[0].embedding is not None
    wanted = anatomy.sides + ([] if embedded else [s for n in anatomy.cores for s in n.inputs])
    for node in anatomy.graph.upstream(wanted):
        (_run_lower_layer if _is_plain_sequence(node) else Node.run)(node, values)
    front: dict[str, Any] = {"sides": [values[slot] for slot in anatomy.sides], "cores": []}
    for node in [] if embedded else anatomy.cores:
        x, initial, mask = recurrent_arguments(node, values)
        core = {"x": ops.cast(x, "float32"), "initial": initial}
        if mask is not None:
            core["mask"] = mask
        elif anatomy.marker is not None:
            core["filled"] = anatomy.filled(values)
        front["cores"].append(core)
    tokens = token_slot(anatomy.graph)
    if tokens in values and tokens not in anatomy.graph.inputs:
        front["tokens"] = ops.cast(values[tokens], "int32")  # Saves vectorizing the texts twice.
    return front


def _is_plain_sequence(node: Node) -> bool:
    layer = node.operation
    return bool(
        is_recurrent(node)
        and type(layer).__module__.startswith("keras.")
        and all(map(cells.is_loopable, directions(layer)))
        and layer.return_sequences
        and not layer.return_state
        and len(node.operands) == 1
    )


def _run_lower_layer(node: Node, values: Values) -> None:
    def run(x: Tensor, mask: Tensor | None) -> list[Tensor]:
        first, *second = (cells.run_sequence(a, x, mask) for a in directions(node.operation))
        parts = [first, *(ops.flip(y, axis=1) for y in second)]
        return merge(parts, getattr(node.operation, "merge_mode", None))

    x, _, mask = recurrent_arguments(node, values)
    outputs = backend.compiled(run, xla=True)(ops.cast(x, "float32"), mask)
    passed = mask if node.operation.supports_masking else None
    values.update(zip(node.outputs, (with_mask(y, passed) for y in outputs), strict=True))


def needs_front(anatomy: Anatomy, lanes: list[Lane]) -> bool:
    """False where the cores read an input as it is, or through an embedding alone."""
    direct = all(
        len(node.inputs) == 1 and origin(node.inputs[0]) in anatomy.graph.inputs
        for node in anatomy.cores
    )
    return bool(anatomy.sides) or not (direct or lanes[0].embedding is not None)


def make_feeds(
    anatomy: Anatomy,
    lanes: list[Lane],
    tables: Sequence[Tensor],
    inputs: list[Array],
    cores: list[dict[str, Any]],
) -> tuple[list[dict[str, Any]], Array]:
    """The `feeds` and `lengths` of `run_lanes`, from a batch and what `run_front` made of it."""
    feeds, lengths = [], []
    for number, lane in enumerate(lanes):
        if lane.embedding is not None:
            slot = origin(lane.embedding.operands[0])
            entries = inputs[anatomy.graph.inputs.index(slot)].astype(np.int32, copy=False)
            feed = {"table": tables[number]}
            real, masked = entries != 0, lane.embedding.operation.mask_zero
        else:
            if cores:
                core = cores[anatomy.cores.index(lane.node)]
            else:
                x = inputs[anatomy.graph.inputs.index(origin(lane.node.inputs[0]))]
                core = {"x": x.astype(np.float32, copy=False), "initial": []}
            rows, steps, width = core["x"].shape
            entries = np.arange(rows * steps, dtype=np.int32).reshape(rows, steps)
            table = (
                core["x"].reshape(-1, width) if not cores else ops.reshape(core["x"], (-1, width))
            )
            feed = {"table": to_tensor(table), "initial": _share(core["initial"], lane)}
            masked = "mask" in core
            marks = core.get("mask", core.get("filled"))
            real = None if marks is None or marks.shape[1] != steps else to_numpy(marks) != 0
        if lane.layer.go_backwards:
            entries, real = entries[:, ::-1], None if real is None else real[:, ::-1]
        index, length = _index(entries, real, masked)
        if lane.embedding is not None:
            index.pop("padding", None)
        feeds.append(feed | {name: to_tensor(array) for name, array in index.items()})
        lengths.append(length)
    return feeds, lengths[0]


def _share(initial: list[Tensor], lane: Lane) -> list[Tensor]:
    parts = directions(lane.node.operation)
    size, number = len(initial) // len(parts), parts.index(lane.layer)
    return initial[number * size : (number + 1) * size]


def _index(entries: Array, real: Array | None, masked: bool) -> tuple[dict[str, Array], Array]:
    """Arrange each row's `entries`, given in the order of reading, with its real steps first."""
    rows, steps = entries.shape
    if real is None:
        return {"index": np.ascontiguousarray(entries.T)}, np.full(rows, steps, np.int32)
    if masked:
        count = length = real.sum(axis=1, dtype=np.int32)
        order = np.argsort(~real, axis=1, kind="stable")
        index = {}
    else:
        empty = ~real.any(axis=1)
        skipped = np.where(empty, steps, real.argmax(axis=1)).astype(np.int32)
        count = steps - skipped
        length = count - real[:, ::-1].argmax(axis=1).astype(np.int32)
        order = np.minimum(skipped[:, None] + np.arange(steps), steps - 1)
        index = {"skipped": skipped, "padding": np.ascontiguousarray(entries.T)}
    arranged = np.ascontiguousarray(np.take_along_axis(entries, order, axis=1).T)
    return index | {"index": arranged, "count": count}, np.maximum(length, 1)


def likely_lengths(anatomy: Anatomy, inputs: list[Array]) -> Array | None:
    """(rows,), to group rows of like length. It affects only the speed."""
    for node in anatomy.graph.upstream(anatomy.cores[0].operands[:1]):
        layer = node.operation
        if isinstance(layer, layers.Embedding | layers.Masking):
            slot = origin(node.operands[0])
            if slot not in anatomy.graph.inputs:
                return None
            array = inputs[anatomy.graph.inputs.index(slot)]
            first = array.reshape(len(array), array.shape[1], -1)[:, :, 0]
            result: Array = (first != getattr(layer, "mask_value", 0)).sum(axis=1, dtype=np.int32)
            return result
    return None
