"""The last recurrent layers, the head and the reductions in one compiled loop.

Each direction of each layer is a lane, which reads its inputs from a table by an index that the
host has made. The index puts real steps first, so the loop ends with the batch's longest row.
An embedding is folded into the table: a step then costs one look-up and one matrix product.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from keras import layers, ops

from deepstate.models.keras import backend
from deepstate.models.keras.anatomy import Anatomy, directions, origin
from deepstate.models.keras.backend import Tensor
from deepstate.models.keras.graph import Node, Slot, Values
from deepstate.models.keras.outputs import Form, as_probabilities, class_count
from deepstate.models.keras.tracing.recurrence import merge
from deepstate.models.keras.tracing.stepwise import flat_states, is_sequence
from deepstate.models.keras.tracing.xla import cells
from deepstate.models.keras.tracing.xla.cells import Carry, Step, keep, loop, put
from deepstate.models.keras.tracing.xla.step_record import StepRecord

# Bytes of one folded table. A larger embedding is looked up as it is.
_LARGEST_TABLE = 2**27


@dataclass(frozen=True)
class Lane:
    """One direction. `embedding` is set where it reads the model's token ids and nothing else."""

    node: Node
    layer: Any
    embedding: Node | None

    @property
    def folded(self) -> bool:
        if self.embedding is None or not cells.is_standard(self.layer.cell):
            return False
        size = 4 * self.embedding.operation.input_dim * self.layer.cell.kernel.shape[1]
        return bool(size <= _LARGEST_TABLE)

    def table(self) -> Tensor:
        assert self.embedding is not None
        vectors = ops.convert_to_tensor(self.embedding.operation.embeddings)
        return cells.project(self.layer.cell, vectors) if self.folded else vectors


def find_lanes(anatomy: Anatomy, slices: dict[Slot, Slot] | None) -> list[Lane] | None:
    """None if the model does not fit the fused path."""
    if slices is None or backend.NAME == "torch":  # PyTorch would run the loop uncompiled.
        return None
    read = {slot for slot in anatomy.carried if not is_sequence(slot)} | set(slices.values())
    lanes = []
    for node in anatomy.cores:
        parts = directions(node.operation)
        both = len(parts) == 2
        if both and type(node.operation) is not layers.Bidirectional:
            return None
        if len(node.operands[0].shape) != 3 or not all(map(cells.is_loopable, parts)):
            return None
        if node.outputs[0] in read and parts[0].zero_output_for_mask:
            return None
        if both and any(slot.source is node for slot in slices.values()):
            return None
        lanes += [Lane(node, part, _embedding(anatomy, node)) for part in parts]
    if len({lane.embedding for lane in lanes}) > 1:
        return [Lane(lane.node, lane.layer, None) for lane in lanes]
    return lanes


def _embedding(anatomy: Anatomy, core: Node) -> Node | None:
    source = origin(core.operands[0]).source
    if source is None or type(source.operation) is not layers.Embedding or len(core.operands) > 1:
        return None
    plain = source.operation.dtype_policy.name == "float32"
    ids = origin(source.operands[0])
    for mask in core.inputs[1:]:
        # A mask given by hand counts only if it is the one that the embedding would make.
        maker = mask.source
        usual = maker and type(maker.operation).__name__ == "NotEqual" and maker.args == (ids, 0)
        plain = plain and bool(usual) and source.operation.mask_zero
    return source if plain and ids in anatomy.graph.inputs else None


def run_lanes(
    anatomy: Anatomy,
    slices: dict[Slot, Slot],
    lanes: list[Lane],
    form: Form,
    feeds: list[dict[str, Any]],
    lengths: Tensor,
    sides: list[Tensor],
    *,
    traced: bool,
) -> dict[str, Tensor]:
    """The fields of `Traces` for one batch; without `traced`, only `probabilities`.

    Args:
        feeds: for each lane, its `table` (entries, width) and the `index` (steps, rows) into it.
            Optionally `initial` states, and for padded rows `count` (rows,), the steps to run.
            A lane without a mask must also read the padding: `skipped` (rows,) steps of it come
            before the index begins, and are found by `padding` (steps, rows).
        lengths: (rows,), the count of real steps.
    """
    steps = feeds[0]["index"].shape[0]
    runners = [_Runner(lane, feed) for lane, feed in zip(lanes, feeds, strict=True)]
    longest = ops.max(lengths)

    def read(carries: list[Carry]) -> Values:
        values: Values = {}
        for node in anatomy.cores:
            own = [
                (a.layer.cell, c[1:]) for a, c in zip(lanes, carries, strict=True) if a.node is node
            ]
            outputs = merge([c[0] for _, c in own], getattr(node.operation, "merge_mode", None))
            outputs += [state for cell, c in own for state in cells.states_of(cell, c)]
            values.update(zip(node.outputs, outputs, strict=False))
        states = {slot: values[slot] for slot in anatomy.carried if not is_sequence(slot)}
        return states | {slot: values[source] for slot, source in slices.items()}

    def head(states: Values) -> Tensor:
        values = states | dict(zip(anatomy.sides, sides, strict=True))
        return as_probabilities(anatomy.graph.run(values, [anatomy.output])[0], form)

    carries = [runner.begin() for runner in runners]
    if not traced:
        carries = [runner.finish(0, c) for runner, c in zip(runners, carries, strict=True)]
        return {"probabilities": head(read(carries))}
    record = StepRecord(head, read(carries), class_count(anatomy.output), steps)

    def body(k: Tensor, state: tuple[list[Carry], Carry]) -> tuple[list[Carry], Carry]:
        carries = [runner.step(k, carry) for runner, carry in zip(runners, state[0], strict=True)]
        return carries, record.write(state[1], k, read(carries))

    carries, seen = loop(0, longest, body, (carries, record.empty()))
    carries = [
        runner.finish(longest, c) if "skipped" in runner.feed else c
        for runner, c in zip(runners, carries, strict=True)
    ]
    last = read(carries)
    final = head(last)
    answers = {"probabilities": final, "states": flat_states(list(last.values()))}
    return answers | record.summarize(seen, final, lengths)


class _Runner:
    """A lane on one batch. Its state is the next step's input, followed by the cell's carry.

    Looked up a step ahead, the input is a plain copy. XLA would otherwise work the look-up into the
    gates' arithmetic, which then runs one number at a time.
    """

    def __init__(self, lane: Lane, feed: dict[str, Any]) -> None:
        self.lane, self.feed = lane, feed
        self.steps, self.rows = feed["index"].shape
        self.advance: Step = cells.stepper(lane.layer.cell, projected=lane.folded)

    def begin(self) -> Carry:
        """The state before the first real step."""
        feed = self.feed
        carry = cells.first_carry(self.lane.layer.cell, self.rows, feed.get("initial"))
        if "padding" in feed:
            step = partial(self._step, feed["padding"], feed["skipped"])
            state = [self._input(feed["padding"], 0), *carry]
            carry = loop(0, ops.max(feed["skipped"]), step, state)[1:]
        elif "skipped" in feed:
            carry = self._after_padding()
        return [self._input(feed["index"], 0), *carry]

    def step(self, k: Tensor, state: Carry) -> Carry:
        return self._step(self.feed["index"], self.feed.get("count"), k, state)

    def finish(self, start: Any, state: Carry) -> Carry:
        """Run the steps from `start` on."""
        stop = ops.max(self.feed["count"]) if "count" in self.feed else self.steps
        return loop(start, stop, self.step, state)

    def _input(self, index: Tensor, k: Any) -> Tensor:
        return backend.rows_of(self.feed["table"], index[ops.minimum(k, self.steps - 1)])

    def _step(self, index: Tensor, count: Tensor | None, k: Tensor, state: Carry) -> Carry:
        x, *before = state
        after = self.advance(x, before)
        return [
            self._input(index, k + 1),
            *(after if count is None else keep(k < count, after, before)),
        ]

    def _after_padding(self) -> Carry:
        """Padding is the same token for all, so one row runs through it and the rest look it up."""

        def body(k: Tensor, state: tuple[Carry, Carry]) -> tuple[Carry, Carry]:
            after = self.advance(self.feed["table"][:1], state[0])
            return after, [put(log, k + 1, x[0]) for log, x in zip(state[1], after, strict=True)]

        single = cells.first_carry(self.lane.layer.cell, 1)
        logs = [ops.repeat(x, self.steps + 1, axis=0) for x in single]
        _, logs = loop(0, ops.max(self.feed["skipped"]), body, (single, logs))
        return [backend.rows_of(log, self.feed["skipped"]) for log in logs]
