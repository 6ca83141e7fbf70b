"""What the fused path keeps of each step until the final label is known, and its summary."""

from collections.abc import Callable

from keras import ops

from deepstate.models.keras.backend import Tensor, rows_of
from deepstate.models.keras.graph import Values
from deepstate.models.keras.tracing.stepwise import flat_states
from deepstate.models.keras.tracing.xla.cells import loop, put

# From this many classes on, a sum over one row's classes runs on full vectors.
_MANY_CLASSES = 64


class StepRecord:
    """Keeps a step's probabilities or, where they are the wider, the states that the head reads.

    Probabilities are kept as (classes, rows), so that sums over a few classes run on full vectors.
    States wait for the head until the summary, whose (rows, classes) then never leave the cache.
    """

    def __init__(
        self, head: Callable[[Values], Tensor], first: Values, classes: int, steps: int
    ) -> None:
        self._head, self._first, self._classes, self._steps = head, first, classes, steps
        self._rows, width = flat_states(list(first.values())).shape
        self._keeps_states = classes >= max(width, _MANY_CLASSES)
        self._class_axis = int(self._keeps_states)

    def empty(self) -> list[Tensor]:
        if self._keeps_states:
            return [ops.zeros((self._steps, *x.shape)) for x in self._first.values()]
        return [ops.zeros((self._steps, self._classes, self._rows))]

    def write(self, seen: list[Tensor], k: Tensor, states: Values) -> list[Tensor]:
        kept = states.values() if self._keeps_states else [ops.transpose(self._head(states))]
        return [put(buffer, k, x) for buffer, x in zip(seen, kept, strict=True)]

    def summarize(self, seen: list[Tensor], final: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        """The per-step fields of `Traces`, with `final` (rows, classes) as a row's last step."""
        axis, rows = self._class_axis, ops.arange(self._rows, dtype="int32")
        final = final if axis else ops.transpose(final)
        label = ops.cast(self._top(final)[0], "int32")
        chosen = rows * self._classes + label if axis else label * self._rows + rows

        def body(k: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            before, summary = state
            p = ops.where(ops.expand_dims(k == lengths - 1, axis), final, self._read(seen, k))
            label, confidence = self._top(p)
            support = rows_of(ops.reshape(p, (-1,)), chosen)
            movement = ops.where(k > 0, ops.sum(ops.abs(p - before), axis=axis) / 2, 0.0)
            found = ops.stack([label + 1, confidence, support, movement])
            return p, put(summary, k, ops.where(k < lengths, found, 0.0))

        start = final, ops.zeros((self._steps, 4, self._rows))
        _, summary = loop(0, ops.max(lengths), body, start)
        labels, confidences, support, movement = (ops.transpose(summary[:, i]) for i in range(4))
        return {
            "labels": ops.cast(labels, "int32") - 1,
            "confidences": confidences,
            "support": support,
            "movement": movement,
            "lengths": lengths,
        }

    def _read(self, seen: list[Tensor], k: Tensor) -> Tensor:
        if self._keeps_states:
            return self._head({slot: x[k] for slot, x in zip(self._first, seen, strict=True)})
        return seen[0][k]

    def _top(self, p: Tensor) -> tuple[Tensor, Tensor]:
        # Two plain reductions are several times as fast as XLA's argmax.
        axis, last = self._class_axis, float(self._classes - 1)
        numbers = ops.expand_dims(ops.arange(self._classes, dtype="float32"), 1 - axis)
        best = ops.max(p, axis=axis)
        return ops.min(ops.where(p == ops.expand_dims(best, axis), numbers, last), axis=axis), best
