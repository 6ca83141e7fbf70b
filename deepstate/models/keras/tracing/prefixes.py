"""A model's answer at each step, from its own layers: the head is run on every prefix of a row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers, ops

from deepstate.models.batches import Fields
from deepstate.models.inputs import Array
from deepstate.models.keras.graph import Node, Slot, Values, with_mask
from deepstate.models.keras.internals import mask_of, takes_mask
from deepstate.models.keras.outputs import Form, as_probabilities
from deepstate.models.keras.partition import Partition, is_inert, reduction_of
from deepstate.models.keras.runtime import Tensor, to_numpy, to_tensor
from deepstate.models.keras.tracing.recurrence import flat_states, take_steps, unroll
from deepstate.models.tracing import summarize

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


def run_to_head(partition: Partition, values: Values) -> dict[str, Any]:
    """All that the head reads. Masks are listed, since they do not leave a compiled function."""
    unrolled = unroll(partition, values)
    values.update(unrolled.sequences)
    partition.graph.run(values, partition.sides)
    read = values | unrolled.states
    tensors = [read[slot] for slot in partition.carried + partition.sides]
    masks = {n: mask_of(x) for n, x in enumerate(tensors) if mask_of(x) is not None}
    return {"tensors": tensors, "masks": masks, "real": unrolled.real}


class Prefixes:
    """The head on one batch. It runs uncompiled, since every prefix may have another shape.

    Attributes:
        stepped: the final states that the head reads, which come with a value for each step.
        timed: the sequences that it reads.
    """

    def __init__(self, partition: Partition, form: Form, front: dict[str, Any]) -> None:
        self.partition, self.form, self.real = partition, form, to_numpy(front["real"]) != 0
        self.rows, self.steps = self.real.shape
        slots = partition.carried + partition.sides
        self.whole = dict(zip(slots, front["tensors"], strict=True))
        self.masks = {slots[number]: mask for number, mask in front["masks"].items()}
        rank = {s: len(self.whole[s].shape) for s in slots}
        self.stepped = [slot for slot in partition.carried if rank[slot] > len(slot.shape)]
        self.timed = [
            slot
            for slot in (slots if self.stepped != partition.carried else [])
            if slot not in self.stepped
            and (rank[slot] > 2 or (rank[slot] == 2 and _is_per_step(slot, partition)))
            and self.whole[slot].shape[1] == self.steps
        ]
        if not self.real.all():  # They come with the real steps first, and go back to their places.
            latest = to_tensor(np.maximum(self.real.cumsum(axis=1, dtype=np.int32) - 1, 0))
            self.whole |= {slot: take_steps(self.whole[slot], latest) for slot in self.stepped}

    def trace(self) -> Fields:
        """The fields of `Traces`."""
        values = self._values(self.steps, lambda x, _: x)
        final = self._head(values)
        answers = self._all_at_once()
        answers = to_numpy(self._one_by_one(final) if answers is None else answers)
        rows, lengths = np.arange(self.rows), np.maximum(self.real.sum(axis=1), 1)
        answers = answers[rows[:, None], np.argsort(~self.real, axis=1, kind="stable")]
        answers[rows, lengths - 1] = to_numpy(final)
        read = [*self.stepped, *self._pooled()] or [self.partition.output]
        return summarize(answers, lengths) | {"states": flat_states([values[x] for x in read])}

    def _head(self, values: Values) -> Tensor:
        return as_probabilities(
            self.partition.graph.run(values, [self.partition.output])[0], self.form
        )

    def _values(self, length: int, cut: Callable[[Tensor, bool], Tensor]) -> Values:
        """What the head reads after `length` steps. `cut(x, is_mask)` makes a sequence's prefix."""
        values = dict(self.whole)
        for slot in self.timed:
            values[slot] = cut(values[slot], slot.dtype == "bool")
            if slot in self.masks:
                with_mask(values[slot], cut(self.masks[slot], True))
        values |= {slot: values[slot][:, length - 1] for slot in self.stepped}
        return values

    def _one_by_one(self, final: Tensor) -> Tensor:
        """(rows, steps, classes), with steps as the sequences have them."""
        shorter = {1, 2, self.steps - 1} & set(range(1, self.steps))
        elastic = all(self._takes(length, final) for length in shorter)
        # The last real step is `final`, and padding needs no answer.
        real = self.real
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
            for node in self.partition.head
        )

    def _all_at_once(self) -> Tensor | None:
        """All prefixes as one batch, where the head reads states or pools plainly over time."""
        values = self._values(self.steps, lambda x, _: x)
        timed = set(self.timed)
        folded = {x: ops.reshape(self.whole[x], (-1, *values[x].shape[1:])) for x in self.stepped}
        for node in self.partition.head:
            if not timed.intersection(node.operands):
                continue
            if _is_pointwise(node) and timed.issuperset(node.operands):
                timed.update(node.outputs)
            elif kind := reduction_of(node):
                x, *given = self.partition.graph.run(values, node.inputs)
                mask = [*given, mask_of(x)][0] if takes_mask(node.operation) else None
                total = _accumulate(kind, to_numpy(x), None if mask is None else to_numpy(mask))
                folded[node.outputs[0]] = to_tensor(total.reshape(-1, total.shape[2]))
            else:
                return None
        for slot in self.partition.sides:
            if slot not in timed:
                folded[slot] = ops.repeat(values[slot], self.steps, axis=0)
        rest = self.partition.graph.upstream([self.partition.output], folded)
        if any(timed.intersection(node.inputs) for node in rest):
            return None
        return ops.reshape(self._head(folded), (self.rows, self.steps, -1))

    def _pooled(self) -> list[Slot]:
        """Where the head's tensors lose their time axis for good."""
        graph = self.partition.graph
        head = graph.downstream(set(self.timed).intersection(self.partition.carried))
        flat = [
            node
            for node in head
            if any(len(slot.shape) > 2 for slot in node.operands)
            and all(len(slot.shape) <= 2 for slot in node.outputs)
            and all(len(s.shape) <= 2 for n in graph.downstream(node.outputs) for s in n.outputs)
        ]
        return [node.outputs[0] for node in flat]


def _is_per_step(slot: Slot, partition: Partition) -> bool:
    return slot.dtype == "bool" or (
        partition.marker is not None and slot in partition.marker.operands
    )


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
