"""Trace a PyTorch module or an ONNX graph, through its `Engine`."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from deepstate.models.batches import Fields, Index, Method, cores
from deepstate.models.errors import UntraceableError
from deepstate.models.generic import padding
from deepstate.models.generic.engine import Batch, Engine, Run
from deepstate.models.generic.matching import likely_networks
from deepstate.models.generic.outputs import OutputActivation, form_of, stand_in_states
from deepstate.models.generic.prefixes import Prefixes, View
from deepstate.models.inputs import Array, Inputs
from deepstate.models.recurrent.network import Network
from deepstate.models.tracing import Wanted, draw_sample, summarize

log = logging.getLogger(__name__)

# Floats that a batch holds over its steps.
_VOLUME = 2**23
# Multiplications from which the kernels are worth loading for a trace.
KERNELS_FROM = 2e8


class EngineTracer:
    """A `Tracer`. `start` sets the network up for batches like the one that it is given."""

    def __init__(
        self,
        inputs: Inputs,
        start: Callable[[Batch], Engine],
        groups: tuple[int, ...] | None = None,
        batch_size: int | None = None,
        multi_label: bool = False,
    ) -> None:
        self.inputs, self._batch_size = inputs, batch_size
        self._main = padding.main_input(inputs)
        self._steps = self._main.shape[1] if self._main.ndim > 1 else 1
        self.lengths = self._likely_lengths()
        self._spans = self._find_spans()
        self._sample = draw_sample(self._main, self._ends)
        self.engine = start(self.batch(self.longest_first(self._sample)))
        self.device = self.engine.device
        scores = self._method(self._scores).on(self._sample)["scores"]
        if self.lengths and not self._are_lengths(self.lengths):
            self.lengths = None
            self._spans = self._find_spans()
        self.activation = OutputActivation(
            form_of(np.nan_to_num(scores), self.engine.squashed, multi_label), groups
        )
        self.outputs = scores.shape[1]

    def batch(self, rows: Index) -> Batch:
        return dict(zip(self.inputs.names, self.inputs.batch(rows), strict=True))

    def longest_first(self, rows: Index) -> Index:
        """Packing a sequence often demands this order."""
        return rows[np.argsort(-self._ends[rows], kind="stable")]

    def tokens(self) -> Array:
        return padding.token_ids(self.inputs)

    def on_framework(self, wanted: Wanted) -> Method:
        match wanted:
            case "trace":
                return self._method(partial(self._trace, *self._probe.plan()))
            case "hidden":
                return replace(self._method(self._hidden), lengths=None)
            case "features":
                return self._method(lambda rows: self._answers(self.engine.run(self.batch(rows))))
        return self._method(self._probabilities)

    def on_kernels(self, *, traced: bool) -> Method | None:
        # With no steps to keep, the kernels gain far less.
        least = KERNELS_FROM if traced else 25 * KERNELS_FROM
        if self._main.size * 1e5 < least:
            return None
        with suppress(UntraceableError):
            probe = self._probe
            cells = [cell for layer in probe.layers.values() for cell in layer.cells]
            size = sum(cell.kernel.size + cell.recurrent_kernel.size for cell in cells)
            if len(self.inputs) * probe.steps * size < least:
                return None
            main = next((x for x in probe.batch.values() if x.ndim > 1), self._main)
            for network in likely_networks(probe, main, self.activation):
                if method := self._kernel_method(network, traced):
                    log.debug("The model runs on the kernels.")
                    return method
        return None

    def _kernel_method(self, network: Network, traced: bool) -> Method | None:
        """None unless this network gives the sample's whole trace."""
        from deepstate.models.recurrent.runner import Runner  # Numba is slow to import.

        runner = Runner(network)
        found = runner.run(*self._kernel_inputs(self._sample), traced=True)
        agrees = all(
            found[name].shape == value.shape and np.allclose(found[name], value, 0, 5e-5)
            for name, value in self._sample_trace.items()
            if name != "labels"  # Rounding may decide a tie.
        )

        def run(rows: Index) -> Fields:
            return runner.run(*self._kernel_inputs(rows), traced=traced)

        size = self._batch_size or runner.batch_size(len(self.inputs), self._probe.width)
        return Method(run, size, cores()) if agrees else None

    def _scores(self, rows: Index) -> Fields:
        return {"scores": self.engine.scores(self.batch(rows))}

    def _probabilities(self, rows: Index) -> Fields:
        return {"probabilities": self.activation(self.engine.scores(self.batch(rows)))}

    def _hidden(self, rows: Index) -> Fields:
        prefixes = self._prefixes(rows)
        lengths = (prefixes.ends - prefixes.starts).astype(np.int32)
        return {"states": prefixes.hidden_states(), "lengths": lengths}

    def _answers(self, run: Run) -> Fields:
        probabilities, states = self.activation(run.scores), run.features
        if states is None and run.recurrences:
            states = np.hstack(list(run.recurrences[-1].result.h))
        if states is None or len(states) != len(probabilities):
            states = stand_in_states(probabilities)
        return {"probabilities": probabilities, "states": states.astype(np.float32)}

    def _trace(self, views: list[View], reads_cells: bool, rows: Index) -> Fields:
        prefixes = self._prefixes(rows)
        prefixes.reads_cells = reads_cells
        steps = self.activation(prefixes.scores(views, skip_first=not self.engine.rows))
        fields = summarize(np.nan_to_num(steps), prefixes.ends - prefixes.starts)
        return fields | self._answers(prefixes.run)

    def _prefixes(self, rows: Index) -> Prefixes:
        spans = None if self._spans is None else (self._spans[0][rows], self._spans[1][rows])
        return Prefixes(self.engine, self.batch(rows), spans, self.lengths)

    @cached_property
    def _probe(self) -> Prefixes:
        rows = self.longest_first(self._sample)
        return self._prefixes(self.longest_first(np.resize(rows, self.engine.rows or len(rows))))

    @cached_property
    def _sample_trace(self) -> Fields:
        return self._method(partial(self._trace, self._probe.views, True)).on(self._sample)

    def _kernel_inputs(self, rows: Index) -> tuple[Array, Array | None]:
        main, probe = self._main[rows], self._probe
        if not padding.reads_tokens(self.inputs):
            main = main.reshape(len(main), probe.width, -1).astype(np.float32, copy=False)
        if self._spans is None or not probe.aligned:
            return main, None
        places, starts = np.arange(probe.width), 0 if probe.masked else self._spans[0][rows, None]
        return main, (starts <= places) & (places < self._spans[1][rows, None])

    def _method(self, work: Callable[[Index], Fields]) -> Method:
        """`work` gets its rows longest first."""
        # An unpacked sequence is as long as its batch's longest row, which a head may feel. So
        # that no answer depends on the batch, each one begins with the longest row of all.
        longest = [] if self.engine.rows else [int(self._ends.argmax())]

        def run(rows: Index) -> Fields:
            rows = np.array([*longest, *rows], np.intp)
            order = np.argsort(-self._ends[rows], kind="stable")
            places = np.argsort(order)[len(longest) :]
            return {name: value[places] for name, value in work(rows[order]).items()}

        usual = int(np.clip(_VOLUME // (self._steps * 256), 8, 512))
        size = self.engine.rows or self._batch_size or usual
        return Method(run, size, fixed=bool(self.engine.rows), lengths=self._ends)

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
        real = padding.real_steps(self.inputs)
        return None if real is None else padding.span(real)
