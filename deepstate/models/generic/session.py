"""One model on one set of rows: sort them into batches, choose a path, and run it."""

import logging
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from deepstate.errors import DeepStateError, InputError
from deepstate.models.batches import Fields, Index, gather, is_out_of_memory, run_batches
from deepstate.models.errors import UntraceableError, gist
from deepstate.models.generic import padding
from deepstate.models.generic.engine import Batch, Engine, Run
from deepstate.models.generic.matching import likely_networks
from deepstate.models.generic.outputs import Reading, form_of, stand_in_states, summarize
from deepstate.models.generic.rewinding import Rewinder, View
from deepstate.models.inputs import Array, Inputs

if TYPE_CHECKING:
    from deepstate.models.recurrent.runner import Runner

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 17
# Floats that a batch holds over its steps.
_VOLUME = 2**23
# Multiplications from which the fast path is worth loading for a trace.
FAST_FROM = 2e8


class Session:
    """`start` sets the model up for batches like the one that it is given."""

    def __init__(
        self,
        inputs: Inputs,
        start: Callable[[Batch], Engine],
        groups: tuple[int, ...] | None = None,
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, but must be at least 1.")
        self.inputs, self._batch_size = inputs, batch_size
        self._main = padding.main_input(inputs)
        self._steps = self._main.shape[1] if self._main.ndim > 1 else 1
        self.lengths = self._likely_lengths()
        self._spans = self._find_spans()
        self._sample = self._draw_sample()
        self.engine = start(self.batch(self.longest_first(self._sample)))
        scores = self._whole(self._scores, self._sample)["scores"]
        if self.lengths and not self._are_lengths(self.lengths):
            self.lengths = None
            self._spans = self._find_spans()
        self.reading = Reading(form_of(np.nan_to_num(scores), self.engine.squashed), groups)
        self.outputs = scores.shape[1]

    def batch(self, rows: Index) -> Batch:
        return dict(zip(self.inputs.names, self.inputs.batch(rows), strict=True))

    def longest_first(self, rows: Index) -> Index:
        """Packing a sequence often demands this order."""
        return rows[np.argsort(-self._ends[rows], kind="stable")]

    def predict(self) -> Array:
        if fast := self._fast_runner(25 * FAST_FROM):  # With no steps to keep, it gains far less.
            return _finite(fast.predict(*self._fast_inputs(slice(None))))
        return _finite(self.reading(self._whole(self._scores)["scores"]))

    def answers(self) -> Fields:
        """The final `probabilities`, and the `states` that the head read."""

        def work(rows: Index) -> Fields:
            run = self.engine.run(self.batch(rows))
            return self._answers(run)

        fields = self._whole(work)
        _finite(fields["probabilities"])
        return fields

    def trace(self) -> Fields:
        """The fields of `Traces`, but for `tokens`."""
        if fast := self._fast_runner(FAST_FROM):
            traces = fast.trace(*self._fast_inputs(slice(None)), self._batch_size)
            fields = {name: getattr(traces, name) for name in self._sample_trace}
        else:
            fields = self._whole(partial(self._trace, *self._probe.plan()))
        _finite(fields["probabilities"])
        return fields

    def hidden(self) -> Iterator[Fields]:
        def work(rows: Index) -> Fields:
            rewinder = self._rewinder(rows)
            lengths = (rewinder.ends - rewinder.starts).astype(np.int32)
            return {"states": rewinder.hidden_states(), "lengths": lengths}

        return (fields for _, fields in self._batches(work, np.arange(len(self.inputs))))

    def _scores(self, rows: Index) -> Fields:
        return {"scores": self.engine.scores(self.batch(rows))}

    def _answers(self, run: Run) -> Fields:
        probabilities, states = self.reading(run.scores), run.features
        if states is None and run.recurrences:
            states = np.hstack(list(run.recurrences[-1].result.h))
        if states is None or len(states) != len(probabilities):
            states = stand_in_states(probabilities)
        return {"probabilities": probabilities, "states": states.astype(np.float32)}

    def _trace(self, views: list[View], reads_cells: bool, rows: Index) -> Fields:
        rewinder = self._rewinder(rows)
        rewinder.reads_cells = reads_cells
        steps = self.reading(rewinder.scores(views, spare=not self.engine.rows))
        fields = summarize(np.nan_to_num(steps), rewinder.ends - rewinder.starts)
        return fields | self._answers(rewinder.run)

    def _rewinder(self, rows: Index) -> Rewinder:
        spans = None if self._spans is None else (self._spans[0][rows], self._spans[1][rows])
        return Rewinder(self.engine, self.batch(rows), spans, self.lengths)

    @cached_property
    def _probe(self) -> Rewinder:
        rows = self.longest_first(self._sample)
        return self._rewinder(self.longest_first(np.resize(rows, self.engine.rows or len(rows))))

    @cached_property
    def _sample_trace(self) -> Fields:
        return self._whole(partial(self._trace, self._probe.views, True), self._sample)

    def _fast_runner(self, least: float) -> "Runner | None":
        """The fast path, from `least` multiplications, if it gives the sample's whole trace."""
        if self.engine.device != "cpu" or self._main.size * 1e5 < least:
            return None
        try:
            probe = self._probe
            cells = [cell for layer in probe.layers.values() for cell in layer.cells]
            size = sum(cell.kernel.size + cell.recurrent_kernel.size for cell in cells)
            if len(self.inputs) * probe.steps * size < least:
                return None
            main = next((x for x in probe.batch.values() if x.ndim > 1), self._main)
            for network in likely_networks(probe, main, self.reading):
                from deepstate.models.recurrent.runner import Runner

                runner = Runner(network)
                traces = runner.trace(*self._fast_inputs(self._sample))
                if all(
                    (found := getattr(traces, name)).shape == value.shape
                    and np.allclose(found, value, 0, 5e-5)
                    for name, value in self._sample_trace.items()
                    if name != "labels"  # Rounding may decide a tie.
                ):
                    log.debug("The model takes the fast path.")
                    return runner
        except UntraceableError:
            pass
        return None

    def _fast_inputs(self, rows: Index | slice) -> tuple[Array, Array | None]:
        main, probe = self._main[rows], self._probe
        if not padding.reads_tokens(self.inputs):
            main = main.reshape(len(main), probe.width, -1).astype(np.float32, copy=False)
        if self._spans is None or not probe.aligned:
            return main, None
        places, starts = np.arange(probe.width), 0 if probe.masked else self._spans[0][rows, None]
        return main, (starts <= places) & (places < self._spans[1][rows, None])

    def _whole(self, work: Callable[[Index], Fields], rows: Index | None = None) -> Fields:
        rows = np.arange(len(self.inputs)) if rows is None else rows
        order = np.argsort(-self._ends[rows], kind="stable")
        return gather(self._batches(lambda places: work(rows[places]), order, rows), len(rows))

    def _batches(
        self, work: Callable[[Index], Fields], order: Index, rows: Index | None = None
    ) -> Iterator[tuple[Index, Fields]]:
        ends = self._ends if rows is None else self._ends[rows]
        usual = int(np.clip(_VOLUME // (self._steps * 256), 8, 512))
        size = self.engine.rows or min(self._batch_size or usual, len(order))
        # An unpacked sequence is as long as its batch's longest row, which a head may feel. So
        # that no answer depends on the batch, each one begins with the longest row of all.
        spare = [] if self.engine.rows else [int(ends.argmax())]
        return run_batches(partial(self._run, work, ends, spare), order, size, fill=not spare)

    def _run(
        self, work: Callable[[Index], Fields], ends: Array, spare: list[int], rows: Index
    ) -> Fields:
        padded = np.array([*spare, *rows], np.intp)
        order = np.argsort(-ends[padded], kind="stable")
        try:
            fields = work(padded[order])
        except Exception as error:
            if isinstance(error, DeepStateError) or is_out_of_memory(error):
                raise
            raise InputError(f"The model fails on these inputs: {gist(error)}") from error
        places = np.argsort(order)[len(spare) :]
        return {name: value[places] for name, value in fields.items()}

    @property
    def _ends(self) -> Array:
        return np.broadcast_to(0, len(self.inputs)) if self._spans is None else self._spans[1]

    def _named(self) -> dict[str, Array]:
        return dict(zip(self.inputs.names, self.inputs.arrays, strict=True))

    def _likely_lengths(self) -> str | None:
        vectors = {name: x for name, x in self._named().items() if x.ndim == 1}
        counts = [
            name
            for name, x in vectors.items()
            if x.dtype.kind in "iuf" and x.min() >= 0 and x.max() <= self._steps
            if self._main.ndim > 1 and not (x % 1).any()
        ]
        return min(counts, key=lambda name: padding.role_of(name) != "lengths", default=None)

    def _are_lengths(self, name: str) -> bool:
        """By the name, or since the model ignores what lies behind them."""
        if padding.role_of(name) == "lengths":
            return True
        batch = self.batch(self.longest_first(np.resize(self._sample, self.engine.rows or 17)))
        key = next(key for key, x in batch.items() if x.ndim > 1)
        changed, behind = batch[key].copy(), np.arange(self._steps) >= batch[name][:, None]
        changed[behind] = changed[:, :1].repeat(self._steps, axis=1)[behind]
        before, after = self.engine.scores(batch), self.engine.scores(batch | {key: changed})
        return bool(np.allclose(before, after, 0, 1e-6))

    def _find_spans(self) -> tuple[Array, Array] | None:
        named = self._named()
        if self.lengths:
            ends = np.maximum(named[self.lengths].astype(np.intp), 1)
            return np.zeros_like(ends), ends
        for name, x in named.items():
            role = padding.role_of(name)
            if role in ("mask", "padding") and x.shape[:2] == self._main.shape[:2] and x.ndim == 2:
                return padding.span((x != 0) == (role == "mask"))
        tokens = padding.reads_tokens(self.inputs)
        return padding.span(padding.filled_steps(self.inputs)) if tokens else None

    def _draw_sample(self) -> Index:
        """Rows from all over, and the extremes, where padding or clipping would show."""
        count, first = _SAMPLE_ROWS, self._main[:10_000]
        while count in self._main.shape[1:]:  # Else rows could not be told from steps.
            count += 1
        extremes = [self._ends.argmax(), self._ends.argmin()]
        if first.dtype != object:
            extremes += [first.argmax() // first[0].size, first.argmin() // first[0].size]
        spread = np.linspace(0, len(self.inputs) - 1, count - len(extremes))
        return np.array([*extremes, *spread], np.intp)


def _finite(probabilities: Array) -> Array:
    if len(rows := np.flatnonzero(~np.isfinite(probabilities).all(axis=1))):
        raise DeepStateError(
            f"The model's output is NaN for {len(rows):,} rows, first for row {rows[0]} "
            "(counted from 0). Its weights may have diverged, or those rows be all padding."
        )
    return probabilities
