"""Trace a `Network` on the compiled kernels. Threads may run batches at once."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from deepstate.errors import InputError
from deepstate.models.batches import Fields, cores
from deepstate.models.inputs import refuse_unknown_tokens
from deepstate.models.recurrent import kernels
from deepstate.models.recurrent.directions import Direction, Steps
from deepstate.models.recurrent.network import Array, Dense, Layer, Network
from deepstate.models.recurrent.weights import Buffer, empty, pack, padded, widen

# Steps in a batch: enough to hide Python's share, few enough to stay in the cache. And of logits.
_BATCH_STEPS, _ANSWERED_STEPS = 11_000, 96
_LARGEST_BATCH_FLOATS = 2**24
# The logit of a column that only pads the classes.
_NEVER = -1e30


class Runner:
    """Holds a network's packed weights, so keep it for as long as they do not change.

    `inputs` are token ids (rows, steps) or numbers (rows, steps, features). `real` (rows, steps)
    is False where a step is padding. If the top layer is not masked, the trace leaves out only the
    padding at either end.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._embedding = None if network.embedding is None else _floats(network.embedding)
        self._directions = [
            [Direction(cell, None if depth else self._embedding) for cell in layer.cells]
            for depth, layer in enumerate(network.layers)
        ]
        head, self._logits = list(network.head), None
        last = head[-1] if head and network.softmax else None
        if isinstance(last, Dense) and last.activation == "linear":
            head, self._logits = head[:-1], _PackedDense(_with_two_classes(last))
        self._head = [_PackedDense(x) if isinstance(x, Dense) else _custom(x) for x in head]

    def batch_size(self, rows: int, steps: int) -> int:
        units = sum(direction.units for directions in self._directions for direction in directions)
        most = max(_BATCH_STEPS // steps // kernels.BLOCK, 1) * kernels.BLOCK
        most = max(min(most, _LARGEST_BATCH_FLOATS // (steps * units)), 1)
        # Equally many equal batches for each core, so that none waits for another at the end.
        batches = max(math.ceil(rows / (most * cores())), 1) * cores()
        least = kernels.BLOCK // 4
        return min(max(math.ceil(rows / (batches * least)), 1) * least, most)

    def run(self, inputs: Array, real: Array | None, *, traced: bool) -> Fields:
        """The fields of `Traces` for one batch; without `traced`, only `probabilities`."""
        real = np.ones(inputs.shape[:2], bool) if real is None else np.asarray(real, bool)
        steps, shown = self._inputs(inputs, real), real
        if not (self._network.layers[-1].masked or real.all()):
            shown = np.logical_or.accumulate(real, axis=1) & _any_from_here(real)
        for layer, directions in zip(self._network.layers, self._directions, strict=True):
            outputs = [direction.run(steps, real, layer.masked) for direction in directions]
            if directions is self._directions[-1] and self._network.reads == "state":
                parts = []
                for x, direction in zip(outputs, directions, strict=True):
                    places = _answering(x.places[:, direction.way], shown[:, direction.way], traced)
                    parts.append(replace(x, places=places))
                return self._answer(_merge(parts, layer), shown, traced)
            if layer.masked and not layer.holds:  # All padding shares the first line, of zeros.
                packed = [replace(x, places=np.r_[0, x.places[real]]) for x in outputs]
                steps = _merge(packed, layer)
                lines = real.cumsum().reshape(real.shape) * real
                steps = replace(steps, places=steps.places[lines])
            else:
                steps = _merge(outputs, layer)
        pooled = self._pool(steps, real)
        pooled = replace(pooled, places=_answering(pooled.places, shown, traced))
        return self._answer(pooled, shown, traced)

    def _inputs(self, inputs: Array, real: Array) -> Steps:
        """The kernels check no index, so all that could lead them astray is refused here."""
        width = len(self._network.layers[0].cells[0].kernel)
        wanted = (*real.shape, width) if self._embedding is None else real.shape
        if inputs.shape != wanted or not real.size:
            raise InputError(f"The model reads rows of shape {wanted[1:]}, not {inputs.shape[1:]}.")
        if self._embedding is None:
            return _as_steps(inputs)
        refuse_unknown_tokens(inputs, len(self._embedding))
        return Steps(self._embedding, inputs.astype(np.intp), self._embedding.shape[1])

    def _pool(self, steps: Steps, real: Array) -> Steps:
        """The reduction of each prefix of the top layer's outputs."""
        reads = self._network.reads
        counted = np.ones_like(real) if self._network.reads_padding else real
        if reads == "last":
            latest = np.maximum.accumulate(counted * np.arange(real.shape[1]), axis=1)
            return replace(steps, places=np.take_along_axis(steps.places, latest, axis=1))
        pooled = np.take(steps.table, np.r_[0, steps.places[counted]], axis=0)
        pooled[0] = 0  # For a prefix in which no step counts.
        kernels.pool_prefixes(pooled[1:], counted.sum(axis=1), reads == "max", reads == "mean")
        places = counted.cumsum().reshape(real.shape) * np.logical_or.accumulate(counted, axis=1)
        return Steps(pooled, places, steps.width)

    def _answer(self, states: Steps, real: Array, traced: bool) -> Fields:
        lengths, softmax = np.maximum(real.sum(axis=1) * traced, 1), self._network.softmax
        x, logits = reduce(lambda x, part: part(x), self._head, states), self._logits
        classes = logits.units if logits else max(x.width, 2)
        rows, steps, columns = len(real), real.shape[1] if traced else 1, padded(classes)
        labels = np.full((rows, steps), -1, np.int32)
        figures = np.zeros((3, rows, steps), np.float32)
        ranks = -np.arange(columns, dtype=np.float32)[None]
        summary = kernels.Summary(lengths, ranks, labels, figures, empty(rows, columns))
        if logits:
            buffer = logits.buffer.take(max(steps, _ANSWERED_STEPS), columns)
            kernels.answer(x.table, x.places, logits.weights_for(x), logits.bias, buffer, summary)
        else:
            p = x.values()
            p = np.c_[0 * p if softmax else 1 - p, p] if x.width == 1 else p
            kernels.summarize(widen(p, fill=_NEVER if softmax else 0), softmax, 0, rows, summary)
        answers = {"probabilities": summary.finals[:, :classes]}
        if not traced:
            return answers
        return answers | {
            "states": replace(states, places=states.places[np.cumsum(lengths) - 1]).values(),
            "lengths": lengths.astype(np.int32),
            "labels": labels,
            **dict(zip(("confidences", "support", "movement"), figures, strict=True)),
        }


def _floats(array: Array) -> Array:
    """One type of array for the kernels, which Numba would compile again for any other."""
    return np.require(array, np.float32, ["C", "A", "W", "E"])


def _as_steps(values: Array) -> Steps:
    table = _floats(values).reshape(-1, values.shape[-1])
    return Steps(table, np.arange(len(table)).reshape(values.shape[:-1]), table.shape[1])


def _any_from_here(real: Array) -> Array:
    return np.logical_or.accumulate(real[:, ::-1], axis=1)[:, ::-1]


def _answering(places: Array, real: Array, traced: bool) -> Array:
    """The places that the head reads, row after row: the real steps', but the very last for the
    last of them. A layer with no mask reads on through the padding before the model answers."""
    if traced and real.all():
        return places.ravel()
    kept = np.zeros_like(real)
    if traced:
        kept[:, :-1] = real[:, :-1] & _any_from_here(real)[:, 1:]
    kept[:, -1] = True
    return np.asarray(places[kept])


def _merge(parts: list[Steps], layer: Layer) -> Steps:
    if len(parts) == 1:
        return parts[0]
    values = [part.values() for part in parts]
    if layer.merge == "concat":
        return _as_steps(np.concatenate(values, axis=-1))
    merged = reduce(np.multiply if layer.merge == "mul" else np.add, values)
    return _as_steps(merged / len(values) if layer.merge == "ave" else merged)


class _PackedDense:
    def __init__(self, layer: Dense) -> None:
        self.units, self.buffer = layer.kernel.shape[1], Buffer()
        self._weights = pack(layer.kernel)
        self._activation = kernels.ACTIVATIONS.index(layer.activation)
        bias = np.zeros(self.units) if layer.bias is None else layer.bias
        self.bias = widen(bias[None], fill=_NEVER)  # Only the softmax reads those columns.

    def weights_for(self, x: Steps) -> Array:
        if x.width != self._weights.shape[1]:
            raise ValueError(f"A layer of {self._weights.shape[1]} inputs is given {x.width}.")
        return self._weights

    def __call__(self, x: Steps) -> Steps:
        y = self.buffer.take(len(x.places), self.bias.shape[1])
        kernels.multiply(x.table, x.places, self.weights_for(x), self.bias, y)
        kernels.activate(self._activation, y)
        return Steps(y, np.arange(len(y)), self.units)


def _with_two_classes(logits: Dense) -> Dense:
    """softmax(0, z) is (1 - sigmoid(z), sigmoid(z))."""
    if logits.kernel.shape[1] > 1:
        return logits
    bias = None if logits.bias is None else np.r_[0, logits.bias]
    return Dense(np.c_[0 * logits.kernel, logits.kernel], bias)


def _custom(function: Callable[[Array], Array]) -> Callable[[Steps], Steps]:
    def apply(x: Steps) -> Steps:
        return _as_steps(np.reshape(function(x.values()), (len(x.places), -1)))

    return apply
