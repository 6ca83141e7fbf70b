"""Masked rows on Keras's own cells, in a loop that ends with the batch's longest row.

Only for XLA, which writes each step's answers in place. Elsewhere each step would copy them all.
"""

from dataclasses import dataclass
from typing import Any

from keras import ops, tree

from deepstate.models.keras.graph import Node, Values
from deepstate.models.keras.outputs import Form, as_probabilities
from deepstate.models.keras.partition import Partition, directions
from deepstate.models.keras.runtime import Tensor
from deepstate.models.keras.tracing.recurrence import (
    answers_from_states,
    flat_states,
    merge,
    real_order,
    recurrent_arguments,
    take_steps,
)


@dataclass(frozen=True)
class _Reader:
    """One direction of a layer. What it carries from step to step is its output, then its states.

    Attributes:
        order: (rows, steps), the real steps of `x` as they are read, and then the others.
        counts: (rows, 1), how many are real.
    """

    node: Node
    cell: Any
    x: Tensor
    order: Tensor
    counts: Tensor
    initial: Any

    def start(self) -> list[Tensor]:
        output, _ = self.cell(self.x[:, 0], self.initial)
        return [ops.zeros_like(output), *tree.flatten(self.initial)]

    def step(self, number: Tensor, carried: list[Tensor]) -> list[Tensor]:
        x = take_steps(self.x, ops.take(self.order, number, axis=1)[:, None])[:, 0]
        after = tree.flatten(self.cell(x, tree.pack_sequence_as(self.initial, carried[1:])))
        return [ops.where(number < self.counts, *pair) for pair in zip(after, carried, strict=True)]


def answers_within_masks(partition: Partition, form: Form, values: Values) -> dict[str, Tensor]:
    """What `answers_from_states` gives, and by that function where no padding can be skipped."""
    readers = []
    for node in partition.recurrent:
        partition.graph.run(values, node.inputs)
        x, initial, mask = recurrent_arguments(node, values)
        if mask is None or initial or node.operation.return_state or len(x.shape) > 3:
            return answers_from_states(partition, form, values)
        readers += [_reader(node, part, x, mask) for part in directions(node.operation)]

    def outputs(carried: list[list[Tensor]]) -> Values:
        found: Values = {}
        for node in partition.recurrent:
            own = [c[0] for r, c in zip(readers, carried, strict=True) if r.node is node]
            mode = getattr(node.operation, "merge_mode", None)
            found.update(zip(node.outputs, merge(own, mode), strict=True))
        return {slot: found[slot] for slot in partition.carried}

    def answer(carried: list[list[Tensor]]) -> Tensor:
        (output,) = partition.graph.run(outputs(carried), [partition.output])
        return as_probabilities(output, form)[None]

    def step(number: Tensor, carried: list[list[Tensor]], answers: Tensor) -> tuple[Any, ...]:
        carried = [r.step(number, c) for r, c in zip(readers, carried, strict=True)]
        return number + 1, carried, ops.slice_update(answers, [number, 0, 0], answer(carried))

    first, carried = readers[0], [reader.start() for reader in readers]
    lengths = ops.maximum(first.counts[:, 0], 1)
    longest = ops.max(lengths)
    answers = ops.repeat(ops.zeros_like(answer(carried)), first.x.shape[1], axis=0)
    start = ops.zeros((), "int32"), carried, answers
    _, carried, answers = ops.while_loop(lambda number, *_: number < longest, step, start)
    return {
        "answers": ops.transpose(answers, (1, 0, 2)),
        "lengths": lengths,
        "states": flat_states(list(outputs(carried).values())),
    }


def _reader(node: Node, layer: Any, x: Tensor, mask: Tensor) -> _Reader:
    order = real_order(ops.flip(mask, axis=1) if layer.go_backwards else mask)
    return _Reader(
        node,
        layer.cell,
        ops.cast(x, layer.compute_dtype),
        x.shape[1] - 1 - order if layer.go_backwards else order,
        ops.sum(ops.cast(mask, "int32"), axis=1, keepdims=True),
        list(layer.get_initial_state(ops.shape(x)[0])),
    )
