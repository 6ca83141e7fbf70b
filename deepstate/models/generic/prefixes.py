"""A model's answer at an earlier step: its head on what the recurrent layers had given by then.

The recurrent layers run once. The rest of the model then runs once a step, on their results.
"""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from deepstate.models.batches import is_out_of_memory
from deepstate.models.errors import UntraceableError
from deepstate.models.generic.engine import Batch, Engine, Recurrence, Result
from deepstate.models.generic.padding import cut, shifted
from deepstate.models.inputs import Array

_TOLERANCE = 1e-4


class View(Enum):
    """What the model is shown at a step, beside each layer's state after that step."""

    STEP = auto()  # That step alone, of the inputs and of the layers' outputs.
    LAST_OUTPUT = auto()  # The whole inputs, and that step's output.
    STATE = auto()  # The whole inputs and outputs.
    PREFIX = auto()  # Inputs and outputs up to that step.
    OUTPUT_PREFIX = auto()  # The whole inputs, and outputs up to that step.
    REPEATED = auto()  # A prefix, repeated to the full length for a head that takes no other.
    OUTPUT_REPEATED = auto()  # The whole inputs, and the outputs repeated in that way.
    SHIFTED = auto()  # Inputs up to that step with zeros in front, for a loop of a fixed length.


# These cost the same at every step, and serve where they are seen to agree with the others.
_SHORT_CUTS = (View.STEP, View.LAST_OUTPUT, View.STATE)


class Prefixes:
    """One batch. `starts` and `ends` bound each row's real steps, and `lengths` names an input."""

    def __init__(
        self, engine: Engine, batch: Batch, spans: tuple[Array, Array] | None, lengths: str | None
    ) -> None:
        self.engine, self.batch, self._lengths = engine, batch, lengths
        self.run = engine.run(batch)
        rows = len(self.run.scores)
        self._width = next((x.shape[1] for x in batch.values() if x.ndim > 1), 1)
        found = {n: r for n, r in enumerate(self.run.recurrences) if r.result.y.shape[1] == rows}
        self.steps = len(found[max(found)].result.y) if found else self._width
        # A layer that is called step by step, or on something else than the rows, runs anew.
        looped = self.steps == 1 < self._width and len(found) >= self._width
        self.steps = self._width if looped else self.steps
        self.layers = {n: r for n, r in found.items() if len(r.result.y) == self.steps}
        if not self.layers and not (looped or engine.loops):
            raise UntraceableError("no LSTM, GRU or RNN layer runs over the steps of its rows")
        packed = next((r.lengths for r in self.layers.values() if r.lengths is not None), None)
        self.masked = packed is not None
        self.aligned = self.steps == self._width or (self.masked and self.steps < self._width)
        self.starts, self.ends = np.zeros(rows, np.intp), np.full(rows, self.steps)
        if packed is not None:
            self.ends = np.maximum(packed.astype(np.intp), 1)
        elif spans is not None and self.aligned:
            self.starts, self.ends = spans
        self.reads_cells = True

    @property
    def width(self) -> int:
        """The count of steps that a trace has room for."""
        return self._width if self.aligned else self.steps

    @property
    def views(self) -> list[View]:
        """The views that suit any head, best first."""
        layered = bool(self.layers)
        suits = {
            View.PREFIX: self.aligned,
            View.SHIFTED: not layered and not self._lengths,
            View.OUTPUT_PREFIX: layered and not self.masked,
            View.REPEATED: layered and self.steps == self._width,
            View.OUTPUT_REPEATED: layered,
        }
        return [view for view in suits if suits[view]]

    def plan(self) -> tuple[list[View], bool]:
        """The `views` behind a short cut if one serves, and whether the head reads a cell state."""
        whole = {number: layer.result for number, layer in self.layers.items()}
        own = self.engine.scores(self.batch)
        if not _agree(self.engine.rerun(self.batch, whole), own):
            raise UntraceableError("its last step differs from its own output")
        others = {n: r if r.c is None else r._replace(c=r.c + 1) for n, r in whole.items()}
        self.reads_cells = not _agree(self.engine.rerun(self.batch, others), own)
        views = self.views
        expected = self.scores(views)
        for view in _SHORT_CUTS if self.layers else ():
            with suppress(UntraceableError):
                if _agree(self.scores([view]), expected):
                    return [view, *views], self.reads_cells
        return views, self.reads_cells

    def scores(self, views: Sequence[View], *, skip_first: bool = False) -> Array:
        """(rows, steps, outputs), real steps first. A skipped row is left short."""
        own, starts, ends = self.run.scores, self.starts, self.ends
        scores = np.zeros((len(own), self.width, own.shape[1]), np.float32)
        for step in range(starts[int(skip_first) :].min(), ends[int(skip_first) :].max() - 1):
            rows = np.flatnonzero((starts <= step) & (step < ends - 1))
            scores[rows, step - starts[rows]] = self._at(step, views)[rows]
        scores[np.arange(len(own)), ends - starts - 1] = own
        return scores

    def hidden_states(self) -> Array:
        """(rows, steps, units) of the last layer, real steps first and zeros behind."""
        if not self.layers:
            raise UntraceableError("its recurrent layer's outputs cannot be seen")
        y = self.layers[max(self.layers)].result.y
        places = self.starts[:, None] + np.arange(self.width)
        states = y[np.minimum(places, self.steps - 1), np.arange(len(places))[:, None]]
        return np.where(
            (places < self.ends[:, None])[..., None], states.reshape(*places.shape, -1), 0
        )

    def _at(self, step: int, views: Sequence[View]) -> Array:
        cause = None
        for view in views:
            try:
                scores = self._through(view, step)
            except Exception as error:  # The user's model may raise anything.
                if is_out_of_memory(error):
                    raise
                cause = error
            else:
                if scores.shape == self.run.scores.shape:
                    return scores
        raise UntraceableError("it fails when run on the first steps of a row") from cause

    def _through(self, view: View, step: int) -> Array:
        kept = slice(step if view in (View.STEP, View.LAST_OUTPUT) else 0, step + 1)
        batch, results = self.batch, {}
        read: Any = slice(None)
        if view in (View.STEP, View.PREFIX):
            batch, read = cut(batch, self._width, kept, self._lengths), kept
        elif view is View.SHIFTED:
            batch = shifted(batch, self._width, step + 1)
        elif view is View.REPEATED:
            read = places, rows = self._repeated(step, padding=False)
            batch = {
                n: x[rows.T, places.T] if x.shape[1:2] == (self.steps,) else x
                for n, x in batch.items()
            }
        for number, layer in self.layers.items():
            x, y, _, c = layer.result
            h = self._state(layer, y, step)
            if c is not None and self.reads_cells:
                c = self._state(layer, self._cell_states[number], step)
            if view in (View.REPEATED, View.OUTPUT_REPEATED):
                y = y[self._repeated(step, padding=not self.masked)]
            elif view is not View.STATE:
                y = y[kept]
            results[number] = Result(x[read], y, h, c)
        return self.engine.rerun(batch, results)

    def _state(self, layer: Recurrence, states: Array, step: int) -> Array:
        """Each direction's state after as many real steps as `step` lies from the row's start."""
        mirrored = np.clip(self.ends - 1 - (step - self.starts), 0, self.steps - 1)
        rows = np.arange(len(mirrored))
        return np.stack(
            [
                states[mirrored, rows, side] if cell.backwards else states[step, :, side]
                for side, cell in enumerate(layer.cells)
            ]
        )

    def _repeated(self, step: int, *, padding: bool) -> tuple[Array, Array]:
        """An index (steps, rows) that goes round the steps so far, and ends each row on `step`.

        With `padding`, the places behind a row's end get that step too.
        """
        places, count = np.arange(self.steps)[:, None], np.maximum(step + 1 - self.starts, 1)
        again = step - np.maximum(self.ends - 1 - places, 0) % count
        later = (places > step) & (padding | (places < self.ends))
        return np.where(later, again, places), np.arange(len(self.ends))[None]

    @cached_property
    def _cell_states(self) -> dict[int, Array]:
        lstms = {n: layer for n, layer in self.layers.items() if layer.result.c is not None}
        return {number: _cell_states(layer) for number, layer in lstms.items()}


def _cell_states(layer: Recurrence) -> Array:
    """(steps, rows, directions, units). An LSTM shows only the last, but its outputs give all."""
    x, y, _, last = layer.result
    assert last is not None
    states = np.zeros((*y.shape[:3], last.shape[2]), np.float32)
    for side, cell in enumerate(layer.cells):
        h = np.zeros_like(y[0, :, side]) if layer.first_h is None else layer.first_h[side]
        c = np.zeros_like(last[side]) if layer.first_c is None else layer.first_c[side]
        bias = sum(part for part in (cell.bias, cell.recurrent_bias) if part is not None)
        for step in range(len(x))[:: -1 if cell.backwards else 1]:
            i, f, g, _ = np.split(x[step] @ cell.kernel + h @ cell.recurrent_kernel + bias, 4, 1)
            real = True if layer.lengths is None else (step < layer.lengths)[:, None]
            c = states[step, :, side] = np.where(real, expit(f) * c + expit(i) * np.tanh(g), c)
            h = np.where(real, y[step, :, side], h)
        if not np.allclose(c, last[side], 1e-3, 1e-3):
            raise UntraceableError("its head reads the cell state of an unusual LSTM")
    return states


def _agree(one: Array, other: Array) -> bool:
    return one.shape == other.shape and np.allclose(one, other, _TOLERANCE, 1e-6, equal_nan=True)
