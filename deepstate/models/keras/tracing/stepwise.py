"""The general path for a head that reads the last state: all steps go through it as one batch."""

from collections.abc import Sequence

from keras import layers, ops

from deepstate.models.keras.anatomy import Anatomy, is_inert, reduction_of
from deepstate.models.keras.backend import Tensor
from deepstate.models.keras.graph import Graph, Slot, Values
from deepstate.models.keras.outputs import Form, as_probabilities
from deepstate.models.keras.tracing.recurrence import real_first, step_counts, unroll


def last_step_slices(anatomy: Anatomy) -> dict[Slot, Slot] | None:
    """For each slice of a core's last step, the sequence that it is cut from.

    None if the head reads a sequence in any other way.
    """
    origin = {slot: slot for slot in anatomy.carried if is_sequence(slot)}
    slices = {}
    for node in anatomy.head:
        if any(slot in origin for slot in node.inputs):
            if is_inert(node):
                origin[node.outputs[0]] = origin[node.operands[0]]
            elif reduction_of(node) == "last":
                slices[node.outputs[0]] = origin[node.operands[0]]
            else:
                return None
    return slices


def is_sequence(slot: Slot) -> bool:
    """Whether an output of a recurrent layer has a time axis."""
    assert slot.source is not None
    return len(slot.shape) == len(slot.source.operands[0].shape)


def trace_states(
    anatomy: Anatomy, slices: dict[Slot, Slot], form: Form, values: Values
) -> dict[str, Tensor]:
    """The fields of `Traces` for one batch."""
    unrolled = unroll(anatomy, values)
    stepped = {slot: unrolled.states[slot] for slot in anatomy.carried if slot in unrolled.states}
    for slot, source in slices.items():
        stepped[slot] = real_first(unrolled.sequences[source], unrolled.real, final=True)
    rows, steps = ops.shape(unrolled.real)
    folded = {slot: ops.reshape(x, (-1, *x.shape[2:])) for slot, x in stepped.items()}
    for slot, side in zip(anatomy.sides, anatomy.graph.run(values, anatomy.sides), strict=True):
        folded[slot] = ops.repeat(side, steps, axis=0)
    (output,) = anatomy.graph.run(folded, [anatomy.output])
    probabilities = ops.reshape(as_probabilities(output, form), (rows, steps, -1))
    lengths = step_counts(unrolled.real)
    states = flat_states([at_last_step(x, lengths) for x in stepped.values()])
    return summarize(probabilities, lengths) | {"states": states}


def hidden_steps(anatomy: Anatomy, values: Values) -> dict[str, Tensor]:
    """The cores' outputs on one batch, real steps first and zeros behind."""
    unrolled = unroll(anatomy, values)
    lengths = step_counts(unrolled.real)
    real = ops.arange(unrolled.real.shape[1], dtype="int32")[None] < lengths[:, None]
    return {"states": ops.where(real[..., None], unrolled.hidden, 0.0), "lengths": lengths}


def final_answers(
    graph: Graph, output: Slot, form: Form, with_states: bool, values: Values
) -> dict[str, Tensor]:
    """Any classifier's probabilities on one batch, and what its last dense layer read."""
    answers = {"probabilities": as_probabilities(graph.run(values, [output])[0], form)}
    if with_states:
        dense = [
            node for node in graph.upstream([output]) if isinstance(node.operation, layers.Dense)
        ]
        answers["states"] = flat_states([values[dense[-1].operands[0] if dense else output]])
    return answers


def summarize(probabilities: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    """Reduce (rows, steps, classes), real steps first, to a few numbers a step."""
    real = ops.arange(ops.shape(probabilities)[1], dtype="int32")[None] < lengths[:, None]
    final = at_last_step(probabilities, lengths)
    chosen = ops.one_hot(ops.argmax(final, axis=1), final.shape[1], dtype="float32")
    before = ops.concatenate([probabilities[:, :1], probabilities[:, :-1]], axis=1)
    per_step = {
        "confidences": ops.max(probabilities, axis=2),
        "support": ops.sum(probabilities * chosen[:, None], axis=2),
        "movement": ops.sum(ops.abs(probabilities - before), axis=2) / 2,
    }
    return {
        "probabilities": final,
        "lengths": lengths,
        "labels": ops.where(real, ops.cast(ops.argmax(probabilities, axis=2), "int32"), -1),
    } | {name: ops.where(real, value, 0.0) for name, value in per_step.items()}


def at_last_step(sequence: Tensor, lengths: Tensor) -> Tensor:
    rows, steps = ops.shape(sequence)[:2]
    flat = ops.reshape(sequence, (-1, *sequence.shape[2:]))
    return ops.take(flat, ops.arange(rows, dtype="int32") * steps + lengths - 1, axis=0)


def flat_states(parts: Sequence[Tensor]) -> Tensor:
    flat = [ops.cast(ops.reshape(x, (ops.shape(x)[0], -1)), "float32") for x in parts]
    return ops.concatenate(flat, axis=1)
