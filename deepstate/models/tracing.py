"""One network on one set of rows: choose the tracer, run the batches, and check what comes out.

There are two tracers. The compiled kernels take a network of a common shape on a CPU, and its own
framework takes all else.
"""

from typing import Literal, Protocol

import numpy as np

from deepstate.errors import DeepStateError
from deepstate.models.batches import Fields, Index, Method
from deepstate.models.inputs import Array, Inputs, refuse_non_finite

# The fields of a batch. "probabilities" is only those, and "features" adds the `states` that the
# head read. "trace" is the fields of `Traces`, and "hidden" every step's `states`, with `lengths`.
Wanted = Literal["probabilities", "features", "trace", "hidden"]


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


def on_all_rows(tracer: Tracer, wanted: Wanted) -> Fields:
    """By the fastest method that gives what is `wanted`."""
    method = None
    if tracer.device == "cpu" and wanted in ("probabilities", "trace"):
        method = tracer.on_kernels(traced=wanted == "trace")
    fields = (method or tracer.on_framework(wanted)).on(np.arange(len(tracer.inputs)))
    if len(rows := np.flatnonzero(~np.isfinite(fields["probabilities"]).all(axis=1))):
        refuse_non_finite(tracer.inputs)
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
