"""The general path for a head that reads the whole sequence: it is run on each prefix in turn."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers, ops

from deepstate.models.keras.anatomy import Anatomy, heeds_mask, is_inert, reduction_of
from deepstate.models.keras.backend import Tensor, to_numpy, to_tensor
from deepstate.models.keras.graph import Node, Slot, Values, mask_of, with_mask
from deepstate.models.keras.inputs import Array
from deepstate.models.keras.outputs import Form, as_probabilities
from deepstate.models.keras.tracing.recurrence import real_first, step_counts, unroll
from deepstate.models.keras.tracing.stepwise import flat_states, summarize

# Each step of their output depends on the same step of their inputs alone.
_POINTWISE = (
    layers.Activation,
    layers.Add,
    layers.BatchNormalization,
    layers.Dense,
    layers.ELU,
    layers.LeakyReLU,
    layers.Multiply,
    layers.ReLU,
    layers.TimeDistributed,
)


def run_to_head(anatomy: Anatomy, values: Values) -> dict[str, Any]:
    """All that the head reads. Masks are listed, since they do not leave a compiled function."""
    unrolled = unroll(anatomy, values)
    values.update(unrolled.sequences)
    anatomy.graph.run(values, anatomy.sides)
    read = values | unrolled.states
    tensors = [read[slot] for slot in anatomy.carried + anatomy.sides]
    masks = {n: mask_of(x) for n, x in enumerate(tensors) if mask_of(x) is not None}
    return {"tensors": tensors, "masks": masks, "real": unrolled.real}


class Prefixes:
    """The head on one batch. It runs uncompiled, since every prefix has another shape."""

    def __init__(self, anatomy: Anatomy, form: Form, front: dict[str, Any]) -> None:
        self.anatomy, self.form, self.real = anatomy, form, front["real"]
        self.rows, self.steps = self.real.shape
        self.lengths = step_counts(self.real)
        slots = anatomy.carried + anatomy.sides
        self.whole = dict(zip(slots, front["tensors"], strict=True))
        self.masks = {slots[number]: mask for number, mask in front["masks"].items()}
        rank = {s: len(self.whole[s].shape) for s in slots}
        # Final states, which come with one value for each real step.
        self.stepped = [slot for slot in anatomy.carried if rank[slot] > len(slot.shape)]
        self.timed = [
            slot
            for slot in slots
            if slot not in self.stepped
            and (rank[slot] > 2 or (rank[slot] == 2 and _is_per_step(slot, anatomy)))
            and self.whole[slot].shape[1] == self.steps
        ]

    def trace(self) -> dict[str, Tensor]:
        """The fields of `Traces`."""
        values = self._values(self.steps, lambda x, _: x)
        final = self._head(values)
        probabilities = self._running()
        if probabilities is None:
            probabilities = self._one_by_one(final)
        last = (
            ops.arange(self.steps, dtype="int32")[None, :, None] == self.lengths[:, None, None] - 1
        )
        probabilities = ops.where(
            last, final[:, None], real_first(probabilities, self.real, final=False)
        )
        states = flat_states([values[slot] for slot in self._pooled()])
        return summarize(probabilities, self.lengths) | {"states": states}

    def _head(self, values: Values) -> Tensor:
        return as_probabilities(self.anatomy.graph.run(values, [self.anatomy.output])[0], self.form)

    def _values(self, length: int, cut: Callable[[Tensor, bool], Tensor]) -> Values:
        """What the head reads after `length` steps. `cut(x, is_mask)` makes a sequence's prefix."""
        values = dict(self.whole)
        for slot in self.timed:
            values[slot] = cut(values[slot], slot.dtype == "bool")
            if slot in self.masks:
                with_mask(values[slot], cut(self.masks[slot], True))
        if self.stepped:
            place = (step_counts(self.real[:, :length]) - 1)[:, None, None]
            for slot in self.stepped:
                values[slot] = ops.take_along_axis(values[slot], place, axis=1)[:, 0]
        return values

    def _one_by_one(self, final: Tensor) -> Tensor:
        """(rows, steps, classes), with steps as the sequences have them."""
        shorter = {1, 2, self.steps - 1} & set(range(1, self.steps))
        elastic = all(self._takes(length, final) for length in shorter)
        # The last real step is `final`, and padding needs no answer.
        real = to_numpy(self.real)
        needed = (real & (real.cumsum(axis=1) < real.sum(axis=1, keepdims=True))).any(axis=0)
        prefix = self._short if elastic else self._filled
        answers = [self._head(prefix(t + 1)) if needed[t] else final for t in range(self.steps)]
        return ops.stack(answers, axis=1)

    def _takes(self, length: int, final: Tensor) -> bool:
        if self._flattens():
            return False
        try:
            answer = self._head(self._short(length))
        except Exception:  # noqa: BLE001 - each backend has its own errors for a wrong shape
            return False
        return bool(tuple(answer.shape) == tuple(final.shape))

    def _short(self, length: int) -> Values:
        return self._values(length, lambda x, _: x[:, :length])

    def _filled(self, length: int) -> Values:
        """For a head that is built for one length: the steps to come are masked and overwritten.

        A head that flattens the sequence gets zeros there. Any other gets the prefix over again,
        which pooling and attention weigh much as they would the prefix alone.
        """
        position = np.arange(self.steps)

        def cut(x: Tensor, is_mask: bool) -> Tensor:
            if is_mask or self._flattens():
                past = (position < length).reshape(1, -1, *[1] * (len(x.shape) - 2))
                return ops.where(to_tensor(past), x, ops.zeros_like(x))
            return ops.take(x, to_tensor(position % length), axis=1)

        return self._values(length, cut)

    def _flattens(self) -> bool:
        return any(
            isinstance(node.operation, layers.Flatten)
            and node.operands[0].shape[1:2] == (self.steps,)
            and len(node.operands[0].shape) > 2
            and node.operands[0].shape[-1] != 1  # That would be attention's scores.
            for node in self.anatomy.head
        )

    def _running(self) -> Tensor | None:
        """All prefixes at once, by running totals, where time is reduced by plain pooling alone."""
        values = self._values(self.steps, lambda x, _: x)
        timed, folded = set(self.timed), {}
        if self.stepped:
            return None
        for node in self.anatomy.head:
            if not timed.intersection(node.operands):
                continue
            if _is_pointwise(node) and timed.issuperset(node.operands):
                timed.update(node.outputs)
            elif kind := reduction_of(node):
                x, *given = self.anatomy.graph.run(values, node.inputs)
                mask = [*given, mask_of(x)][0] if heeds_mask(node) else None
                total = _accumulate(kind, to_numpy(x), None if mask is None else to_numpy(mask))
                folded[node.outputs[0]] = to_tensor(total.reshape(-1, total.shape[2]))
            else:
                return None
        for slot in self.anatomy.sides:
            if slot not in timed:
                folded[slot] = ops.repeat(values[slot], self.steps, axis=0)
        rest = self.anatomy.graph.upstream([self.anatomy.output], folded)
        if any(timed.intersection(node.inputs) for node in rest):
            return None
        return ops.reshape(self._head(folded), (self.rows, self.steps, -1))

    def _pooled(self) -> list[Slot]:
        """Where the head's tensors lose their time axis for good."""
        graph, head = self.anatomy.graph, self.anatomy.head
        flat = [
            node
            for node in head
            if any(len(slot.shape) > 2 for slot in node.operands)
            and all(len(slot.shape) <= 2 for slot in node.outputs)
            and all(len(s.shape) <= 2 for n in graph.downstream(node.outputs) for s in n.outputs)
        ]
        return [node.outputs[0] for node in flat] or [self.anatomy.output]


def _is_per_step(slot: Slot, anatomy: Anatomy) -> bool:
    return slot.dtype == "bool" or (anatomy.marker is not None and slot in anatomy.marker.operands)


def _is_pointwise(node: Node) -> bool:
    layer = node.operation
    if isinstance(layer, layers.Concatenate | layers.LayerNormalization):
        return list(np.ravel(layer.axis)) in ([-1], [2])
    return is_inert(node) or type(layer) in _POINTWISE


def _accumulate(kind: str, x: Array, mask: Array | None) -> Array:
    """(rows, steps, width): the reduction of each prefix of `x`."""
    if kind == "last":
        return x
    counted = np.ones((*x.shape[:2], 1), bool) if mask is None else mask[..., None] != 0
    if kind == "max":
        peak = np.maximum.accumulate(np.where(counted, x, -np.inf), axis=1)
        return np.where(np.isfinite(peak), peak, 0).astype(x.dtype)
    total = np.cumsum(x * counted, axis=1, dtype=np.float64)
    if kind == "mean":
        total /= np.maximum(np.cumsum(counted, axis=1), 1)
    return total.astype(x.dtype)
