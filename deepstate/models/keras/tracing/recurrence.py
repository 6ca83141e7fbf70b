"""Keras's own recurrent layers, made to show every step."""

from dataclasses import dataclass
from typing import Any

from keras import ops, tree

from deepstate.models.keras.graph import Node, Values, twin, with_mask
from deepstate.models.keras.internals import mask_of, scan_steps
from deepstate.models.keras.outputs import Form, as_probabilities
from deepstate.models.keras.partition import Partition, directions
from deepstate.models.keras.runtime import Tensor


@dataclass(frozen=True)
class Unrolled:
    """What the last recurrent layers gave on one batch.

    Attributes:
        sequences: the outputs that have a time axis in the model, as the model has them.
        states: for the other outputs, (rows, steps, ...): the value after each real step, those
            steps first. The last real step holds the model's own value.
        hidden: (rows, steps, units), their outputs, laid out like `states`.
        real: (rows, steps), which steps of `sequences` are no padding.
    """

    sequences: Values
    states: Values
    hidden: Tensor
    real: Tensor


def unroll(partition: Partition, values: Values) -> Unrolled:
    """Run the model up to and through its last recurrent layers, adding to `values`."""
    sequences: Values = {}
    states: Values = {}
    hidden, reals = [], []
    for node in partition.recurrent:
        partition.graph.run(values, node.inputs)
        x, initial, mask = recurrent_arguments(node, values)
        real = real_steps(x, mask, partition.filled(values))
        layer, parts = node.operation, directions(node.operation)
        outputs, stepped, extra = [], [], []
        for number, part in enumerate(parts):
            share = len(initial) // len(parts)
            start = initial[number * share : (number + 1) * share] or None
            output, *inner = _every_step(part, x, start, mask, layer.return_state)
            read = ops.flip(real, axis=1) if part.go_backwards else real
            outputs.append(ops.flip(output, axis=1) if number else output)
            stepped.append(real_first(output, read, final=mask is None))
            extra += [real_first(state, read, final=mask is None) for state in inner]
        mode = getattr(layer, "merge_mode", None)
        main = merge(outputs if layer.return_sequences else stepped, mode)
        for slot, tensor in zip(node.outputs, main, strict=False):
            if layer.return_sequences:
                sequences[slot] = with_mask(tensor, mask if layer.supports_masking else None)
            else:
                states[slot] = tensor
        states.update(zip(node.outputs[len(main) :], extra, strict=True))
        hidden += merge(stepped, mode)
        reals.append(ops.flip(real, axis=1) if parts[0].go_backwards else real)
    flat = [ops.reshape(h, (*ops.shape(h)[:2], -1)) for h in hidden]
    return Unrolled(sequences, states, ops.cast(ops.concatenate(flat, axis=2), "float32"), reals[0])


def hidden_steps(partition: Partition, values: Values) -> dict[str, Tensor]:
    """The last recurrent layers' outputs on one batch, real steps first and zeros behind."""
    unrolled = unroll(partition, values)
    lengths = step_counts(unrolled.real)
    real = ops.arange(unrolled.real.shape[1], dtype="int32")[None] < lengths[:, None]
    return {"states": ops.where(real[..., None], unrolled.hidden, 0.0), "lengths": lengths}


def answers_from_states(partition: Partition, form: Form, values: Values) -> dict[str, Tensor]:
    """For a head that reads only final states: all steps go through it as one batch."""
    unrolled = unroll(partition, values)
    stepped = {slot: unrolled.states[slot] for slot in partition.carried}
    folded = {slot: ops.reshape(x, (-1, *x.shape[2:])) for slot, x in stepped.items()}
    (output,) = partition.graph.run(folded, [partition.output])
    lengths = step_counts(unrolled.real)
    return {
        "answers": ops.reshape(as_probabilities(output, form), (*ops.shape(unrolled.real), -1)),
        "lengths": lengths,
        "states": flat_states([take_steps(x, lengths[:, None] - 1) for x in stepped.values()]),
    }


def flat_states(parts: list[Tensor]) -> Tensor:
    flat = [ops.cast(ops.reshape(x, (ops.shape(x)[0], -1)), "float32") for x in parts]
    return ops.concatenate(flat, axis=1)


def recurrent_arguments(node: Node, values: Values) -> tuple[Tensor, list[Tensor], Tensor | None]:
    """The sequences, initial states and mask that a recurrent layer is called with."""
    args, kwargs = node.arguments(values)
    x, *initial = tree.flatten([args or kwargs["sequences"], kwargs.get("initial_state")])
    mask = tree.flatten(kwargs.get("mask"))[0]
    mask = mask_of(x) if mask is None else mask
    initial = [state for state in initial if state is not None]
    return x, initial, None if mask is None else ops.cast(mask, "bool")


def real_steps(x: Tensor, mask: Tensor | None, filled: Tensor | None) -> Tensor:
    """(rows, steps). Without a mask, the runs of empty steps at either end are padding."""
    if mask is not None:
        return mask
    if filled is None or filled.shape[1] != x.shape[1]:
        return ops.ones(ops.shape(x)[:2], "bool")
    word = ops.cast(filled, "int32")
    seen = ops.cumsum(word, axis=1)
    return ops.logical_and(seen > 0, seen - word < seen[:, -1:])


def real_first(sequence: Tensor, real: Tensor, *, final: bool) -> Tensor:
    """Move the real steps to the front.

    With `final`, the last real step takes the sequence's very last value: a layer without a mask
    goes on reading through the padding, and that is the state that the model answers from.
    """
    order, steps = real_order(real), ops.shape(real)[1]
    if final:
        last = ops.arange(steps, dtype="int32")[None] == step_counts(real)[:, None] - 1
        order = ops.where(last, steps - 1, order)
    return take_steps(sequence, order)


def real_order(real: Tensor) -> Tensor:
    """(rows, steps): the places of the real steps, and then those of the others."""
    steps = ops.shape(real)[1]
    position = ops.arange(steps, dtype="int32")[None]
    return ops.cast(ops.argsort(ops.where(real, position, position + steps), axis=1), "int32")


def take_steps(sequence: Tensor, order: Tensor) -> Tensor:
    """Each row's steps in its own `order` (rows, steps)."""
    rows, steps = ops.shape(sequence)[:2]
    flat = ops.reshape(sequence, (-1, *sequence.shape[2:]))
    return ops.take(flat, order + ops.arange(rows, dtype="int32")[:, None] * steps, axis=0)


def step_counts(real: Tensor) -> Tensor:
    """(rows,). A row that is all padding still has the model's answer as its one step."""
    return ops.maximum(ops.sum(ops.cast(real, "int32"), axis=1), 1)


def merge(parts: list[Tensor], mode: str | None) -> list[Tensor]:
    """Join two directions as Bidirectional does."""
    if mode is None:
        return parts
    forward, backward = parts
    if mode == "concat":
        return [ops.concatenate(parts, axis=-1)]
    if mode == "mul":
        return [forward * backward]
    return [(forward + backward) / 2 if mode == "ave" else forward + backward]


def _every_step(
    layer: Any, x: Tensor, initial: list[Tensor] | None, mask: Tensor | None, with_states: bool
) -> list[Tensor]:
    """The output at each step in the order of reading, then each state likewise if asked for."""
    layer = twin(layer, return_sequences=True, return_state=False)
    x = ops.cast(x, layer.compute_dtype)
    if not with_states:
        return [layer.call(x, initial_state=initial, mask=mask, training=False)]

    def step(inputs: Tensor, states: Any) -> tuple[list[Tensor], Any]:
        output, after = layer.cell(inputs, states)
        return [output, *tree.flatten(after)], after if tree.is_nested(after) else [after]

    initial = initial or list(layer.get_initial_state(ops.shape(x)[0]))
    widths = [tensor.shape[-1] for tensor in step(x[:, 0], initial)[0]]

    def joined(inputs: Tensor, states: Any) -> tuple[Tensor, Any]:
        seen, after = step(inputs, states)
        return ops.concatenate(seen, axis=-1), after

    _, seen, _ = scan_steps(
        joined,
        x,
        initial,
        go_backwards=layer.go_backwards,
        mask=mask,
        input_length=x.shape[1],
        zero_output_for_mask=layer.zero_output_for_mask,
    )
    return [seen[..., sum(widths[:i]) : sum(widths[: i + 1])] for i in range(len(widths))]
