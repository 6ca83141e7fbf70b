"""One network on one set of rows: choose the tracer, run the batches, and check what comes out.

There are two tracers. The compiled kernels take a network of a common shape on a CPU, and its own
framework takes all else.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from deepstate.errors import DeepStateError, InputError
from deepstate.models.batches import Fields, Index, gather, is_out_of_memory, run_batches
from deepstate.models.errors import gist
from deepstate.models.inputs import Array, Inputs, refuse_non_finite
from deepstate.selection.traces import Traces

# The fields of a batch. "probabilities" is only those, and "features" adds the `states` that the
# head read. "trace" is the fields of `Traces`, and "hidden" every step's `states`, with `lengths`.
Wanted = Literal["probabilities", "features", "trace", "hidden"]


@dataclass(frozen=True)
class Method:
    """One way to get a batch's fields from the positions of its rows.

    Attributes:
        fixed: whether every batch must be full, as where each new shape is compiled.
        lengths: (all rows,), by which like rows are put in one batch.
    """

    run: Callable[[Index], Fields]
    batch_size: int
    threads: int = 1
    fixed: bool = False
    lengths: Array | None = None

    def on(self, rows: Index) -> Fields:
        return gather(self.batches(rows), len(rows))

    def batches(self, rows: Index) -> Iterator[tuple[Index, Fields]]:
        """Each batch's places among `rows`, and its fields."""

        def work(places: Index) -> Fields:
            try:
                return self.run(rows[places])
            except Exception as error:
                if isinstance(error, DeepStateError) or is_out_of_memory(error):
                    raise
                raise InputError(f"The model fails on these inputs: {gist(error)}") from error

        order = np.arange(len(rows))
        if self.lengths is not None:
            order = np.argsort(-self.lengths[rows], kind="stable")
        return run_batches(work, order, self.batch_size, self.threads, fill=self.fixed)


class Tracer(Protocol):
    """A backend's network, set up for these `inputs` on this `device`."""

    inputs: Inputs
    device: str

    def on_kernels(self, *, traced: bool) -> Method | None:
        """The compiled kernels, if they are seen to agree with the network on a sample."""

    def on_framework(self, wanted: Wanted) -> Method:
        """Raises `UntraceableError` where steps are wanted and the network shows none."""

    def tokens(self) -> Array:
        """`Traces.tokens`."""


class Session:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._rows = tracer, np.arange(len(tracer.inputs))

    def predict(self) -> Array:
        return self._whole(self._fastest(traced=False))["probabilities"]

    def trace(self) -> Traces:
        fields = self._whole(self._fastest(traced=True))
        if "tokens" not in fields:
            fields["tokens"] = self._tracer.tokens()
        return Traces(**fields, device=self._tracer.device)

    def single_step_traces(self) -> Traces:
        tracer = self._tracer
        fields = self._whole(tracer.on_framework("features"))
        steps = summarize(fields["probabilities"][:, None], np.ones(len(self._rows), np.int32))
        return Traces(**fields | steps, tokens=tracer.tokens(), device=tracer.device)

    def hidden_states(self) -> Iterator[tuple[Array, Array]]:
        for _, fields in self._tracer.on_framework("hidden").batches(self._rows):
            yield fields["states"], fields["lengths"]

    def _fastest(self, *, traced: bool) -> Method:
        tracer = self._tracer
        kernels = tracer.on_kernels(traced=traced) if tracer.device == "cpu" else None
        return kernels or tracer.on_framework("trace" if traced else "probabilities")

    def _whole(self, method: Method) -> Fields:
        fields = method.on(self._rows)
        if len(rows := np.flatnonzero(~np.isfinite(fields["probabilities"]).all(axis=1))):
            refuse_non_finite(self._tracer.inputs)
            raise DeepStateError(
                f"The model's output is NaN for {len(rows):,} rows, first for row {rows[0]} "
                "(counted from 0). Its weights may have diverged, or those rows be all padding."
            )
        return fields


def draw_sample(main: Array, lengths: Array) -> Index:
    """Rows from all over, and the extremes, where padding or clipping would show."""
    count, first = 17, main[:10_000]
    while count in main.shape[1:]:  # Else rows could not be told from steps.
        count += 1
    extremes = [lengths.argmax(), lengths.argmin()]
    if first.dtype != object:
        extremes += [first.argmax() // first[0].size, first.argmin() // first[0].size]
    spread = np.linspace(0, len(main) - 1, count - len(extremes))
    return np.array([*extremes, *spread], np.intp)


def summarize(steps: Array, lengths: Array) -> dict[str, Array]:
    """The fields of `Traces` that probabilities (rows, steps, classes) give, real steps first."""
    rows, real = np.arange(len(steps)), np.arange(steps.shape[1]) < lengths[:, None]
    final = steps[rows, lengths - 1]
    movement = np.abs(np.diff(steps, axis=1, prepend=steps[:, :1])).sum(axis=2) / 2
    return {
        "probabilities": final,
        "lengths": lengths.astype(np.int32),
        "labels": np.where(real, steps.argmax(axis=2), -1).astype(np.int32),
        "confidences": np.where(real, steps.max(axis=2), 0),
        "support": np.where(real, steps[rows, :, final.argmax(axis=1)], 0),
        "movement": np.where(real, movement, 0),
    }
