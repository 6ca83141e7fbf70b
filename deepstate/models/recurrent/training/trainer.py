"""Steps of Adam for: an embedding or none, one LSTM or GRU in one or both directions, dense layers.

A step's matrix products are too small to share between cores, so two threads take half a batch
each. There are always two halves, so that the weights do not depend on the count of cores.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax
from threadpoolctl import threadpool_limits

from deepstate.models.batches import Index
from deepstate.models.inputs import Inputs
from deepstate.models.recurrent.network import Array
from deepstate.models.recurrent.training import passes
from deepstate.models.recurrent.weights import empty, pack, padded, widen
from deepstate.models.training import Plan

_PREDICTED_ROWS = 64
# Of the second target's loss, against the cross-entropy.
_WEIGHT_OF_VECTORS = 8.0


@dataclass(frozen=True)
class Shape:
    """The weights come in Keras's order and layout: the embedding; for each direction the kernel,
    the recurrent kernel and the bias; for each dense layer the kernel and the bias.

    All dense layers but the last have a ReLU, and the last gives logits.

    Attributes:
        frozen: whether the embedding stays as it is.
        pooled: whether the head reads the mean of the outputs, and not the last one.
        padding: the token id, or the value of all features, that marks a step to skip.
        dropouts: the rate before the recurrent layer, and before each dense one.
    """

    lstm: bool
    directions: int
    embedding: bool
    frozen: bool
    pooled: bool
    padding: Any
    dropouts: tuple[float, ...]


@contextmanager
def on_kernels(shape: Shape, weights: list[Array], plan: Plan) -> Iterator["KernelTrainer"]:
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as thread, np.errstate(all="ignore"):
        yield KernelTrainer(shape, weights, plan, thread)


class _Pass(NamedTuple):
    """The way back from a forward pass takes the gradients of the logits and of the `states`
    that the head read, and gives the weights'. A learning embedding's has a line a token.
    """

    logits: Array
    states: Array
    tokens: Array
    backward: Callable[[Array, Array], list[Array]]


class KernelTrainer:
    """A `Trainer`. The weights that learn, their gradient and Adam's state are flat arrays."""

    def __init__(
        self, shape: Shape, weights: list[Array], plan: Plan, thread: ThreadPoolExecutor
    ) -> None:
        self._shape, self._plan, self._thread, self._steps = shape, plan, thread, 0
        fixed, learning = weights[: shape.frozen], weights[shape.frozen :]
        # The linear map to the second target is dropped afterwards.
        width = 0 if plan.vectors is None else plan.vectors.shape[1]
        states = shape.directions * len(weights[shape.embedding + 1])
        learning = [*learning, np.zeros((states, width))]
        self._flat = np.concatenate([w.ravel() for w in learning]).astype(np.float32)
        self._gradient, self._mean, self._square = np.zeros((3, len(self._flat)), np.float32)
        *self._weights, self._to_vectors = fixed + _views(self._flat, learning)
        self._gradients = _views(self._gradient, learning)
        self._random = np.random.default_rng(plan.seed).spawn(2)

    def get_weights(self) -> list[Array]:
        return [weight.copy() for weight in self._weights]

    def set_weights(self, weights: list[Array]) -> None:
        for own, weight in zip(self._weights, weights, strict=True):
            own[:] = weight

    def predict(self, inputs: Inputs) -> Array:
        directions, starts = self._directions(), range(0, len(inputs), _PREDICTED_ROWS)
        batches = (inputs.batch(slice(start, start + _PREDICTED_ROWS))[0] for start in starts)
        logits = np.vstack([self._forward(directions, x, None).logits for x in batches])
        if self._plan.multi_label:
            return np.asarray(expit(logits))
        return np.asarray(np.exp(log_softmax(logits, axis=1)))

    def step(self, rows: Index, rate: float) -> float:
        directions, (x,) = self._directions(), self._plan.noisy(self._plan.inputs.batch(rows))

        def half(side: int) -> tuple[float, Array, list[Array]]:
            logits, states, tokens, backward = self._forward(
                directions, x[side::2], self._random[side]
            )
            entropy = _binary_cross_entropy if self._plan.multi_label else _cross_entropy
            loss, gradient = entropy(logits, self._plan.wanted(rows[side::2]), len(rows))
            errors = states @ self._to_vectors
            if self._plan.vectors is not None:
                wanted = self._plan.vectors[rows[side::2]]
                errors = (errors - wanted) * wanted.any(axis=1, keepdims=True)
                errors *= _WEIGHT_OF_VECTORS / len(rows)
            gradients = [*backward(gradient, errors @ self._to_vectors.T), states.T @ errors]
            return loss, tokens, gradients

        other = self._thread.submit(half, 1) if len(rows) > 1 else None
        loss, sparse = 0.0, int(self._shape.embedding and not self._shape.frozen)
        for part, tokens, gradients in [half(0), *([other.result()] if other else [])]:
            loss += part
            if sparse:
                passes.add_rows(self._gradients[0], tokens, gradients[0])
            for total, gradient in zip(self._gradients[sparse:], gradients[sparse:], strict=True):
                total += gradient
        self._steps += 1
        rate *= (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        clip = 1 / max(float(np.sqrt(self._gradient @ self._gradient)), 1)
        passes.adam(self._flat, self._gradient, self._mean, self._square, clip, rate)
        return loss

    def _directions(self) -> "list[_Direction]":
        shape, first = self._shape, int(self._shape.embedding)
        starts = range(first, first + 3 * shape.directions, 3)
        return [_Direction(shape.lstm, *self._weights[n : n + 3]) for n in starts]

    def _forward(
        self, directions: "list[_Direction]", x: Array, random: np.random.Generator | None
    ) -> _Pass:
        """With no `random` there is no dropout."""
        shape = self._shape
        if shape.embedding:  # A model of Keras 2 takes its token ids as floats.
            x = x.astype(np.int32)

        def dropout(like: Array, rate: float) -> Array:
            if random is None or not rate:
                return np.ones(1, np.float32)
            kept = random.random(like.shape, np.float32) >= rate
            return np.divide(kept, 1 - rate, dtype=np.float32)

        real = np.ones(x.shape[:2], bool)
        if shape.padding is not None:
            real = (x != np.asarray(shape.padding, x.dtype)).reshape(*real.shape, -1).any(axis=2)
        order = np.argsort(-real.sum(axis=1), kind="stable")
        steps, read = _Steps(real[order].sum(axis=1)), x[order][real[order]]
        inputs = self._weights[0][read] if shape.embedding else read
        kept = dropout(inputs, shape.dropouts[0])
        inputs = np.multiply(inputs, kept, dtype=np.float32)
        places = [steps.reads(backward=number > 0) for number in range(len(directions))]
        runs = [
            x.run(inputs[at], steps, shape.pooled) for x, at in zip(directions, places, strict=True)
        ]

        dense = self._weights[shape.embedding + 3 * len(directions) :]
        top = states = np.hstack([output for output, _ in runs])[np.argsort(order)]
        layers: list[tuple[Array, ...]] = []
        for kernel, bias, rate in zip(dense[::2], dense[1::2], shape.dropouts[1:], strict=True):
            passed = dropout(top, rate) * (top > 0 if layers else 1)
            layers.append((kernel, passed, top * passed))
            top = layers[-1][2] @ kernel + bias

        def backward(gradient: Array, of_states: Array) -> list[Array]:
            of_head: list[Array] = []
            for kernel, passed, below in reversed(layers):
                of_head = [below.T @ gradient, gradient.sum(axis=0), *of_head]
                gradient = gradient @ kernel.T * passed
            parts = np.hsplit((gradient + of_states)[order], len(runs))
            found = [back(part) for (_, back), part in zip(runs, parts, strict=True)]
            of_cells = [own for _, of_cell in found for own in of_cell]
            if shape.frozen or not shape.embedding:
                return [*of_cells, *of_head]
            of_tokens = np.zeros_like(inputs)
            for direction, at, (of_gates, _) in zip(directions, places, found, strict=True):
                of_tokens[at] += of_gates @ direction.kernel.T
            return [of_tokens * kept, *of_cells, *of_head]

        return _Pass(top, states, read, backward)


def _cross_entropy(logits: Array, targets: Array, rows: int) -> tuple[float, Array]:
    """The part of these rows in the mean loss of a batch of `rows`, and its gradient."""
    logs, targets = log_softmax(logits, axis=1), targets / np.float32(rows)
    gradient = np.exp(logs) * targets.sum(axis=1, keepdims=True) - targets
    return -float((targets * logs).sum()), gradient


def _binary_cross_entropy(logits: Array, targets: Array, rows: int) -> tuple[float, Array]:
    loss = -(log_expit(-logits) + targets * logits).sum() / rows
    return float(loss), (expit(logits) - targets) / np.float32(rows)


def _views(flat: Array, like: list[Array]) -> list[Array]:
    parts = np.split(flat, np.cumsum([x.size for x in like])[:-1])
    return [part.reshape(x.shape) for part, x in zip(parts, like, strict=True)]


class _Steps:
    """Where each step of rows with these lengths, the longest first, lies when they are packed."""

    def __init__(self, lengths: Array) -> None:
        running = np.arange(lengths.max())[:, None] < lengths
        self.lengths, (self._time, self._row) = lengths, np.nonzero(running)
        self.starts = np.concatenate([[0], np.cumsum(running.sum(axis=1))])
        self.lines, zeros = np.arange(len(self._row)), len(self._row)
        self.before = np.where(self._time > 0, self.starts[self._time - 1] + self._row, zeros)
        self.last = np.where(lengths > 0, self.starts[lengths - 1] + np.arange(len(lengths)), zeros)
        self.shares = 1 / np.maximum(lengths, 1)[:, None]

    def mean(self, values: Array) -> Array:
        """(rows, width): the mean over each row's lines."""
        members = self._row == np.arange(len(self.lengths))[:, None]
        return np.asarray(np.multiply(members, self.shares, dtype=np.float32) @ values)

    def reads(self, backward: bool) -> Array:
        """For each line, its place among the steps as they follow one another row by row."""
        back = self._time + 1 if backward else self.lengths[self._row] - self._time
        return np.asarray(np.cumsum(self.lengths)[self._row] - back)


class _Direction:
    """One direction's weights, laid out for the kernels."""

    def __init__(self, lstm: bool, kernel: Array, recurrent: Array, bias: Array) -> None:
        self._lstm, self._units, self._gates = lstm, len(recurrent), 4 if lstm else 3
        self.kernel = widen(kernel, self._gates)
        self._bias = widen(bias.reshape(-1, kernel.shape[1]), self._gates)
        self._recurrent = pack(recurrent, self._gates)
        self._turned = pack(widen(recurrent, self._gates).T)

    def run(
        self, x: Array, steps: _Steps, pooled: bool
    ) -> tuple[Array, Callable[[Array], tuple[Array, list[Array]]]]:
        """Each row's last or mean output, and the way back to the gates' and weights' gradients."""
        units, wide, course = self._units, padded(self._units), (steps.starts, steps.before)
        z = np.matmul(x, self.kernel, out=empty(len(x), self._gates * wide))
        z += self._bias[0]
        h, other = empty(len(x) + 1, wide), empty(len(x) + 1, wide if self._lstm else 3 * wide)
        h[-1] = other[-1] = 0
        if self._lstm:
            passes.lstm_forward(z, self._recurrent, *course, h, other)
        else:
            passes.gru_forward(z, self._recurrent, self._bias[1:], *course, h, other)

        def back(gradient: Array) -> tuple[Array, list[Array]]:
            carry = np.zeros((3, len(gradient), wide), np.float32)
            if pooled:
                carry[2, :, :units] = gradient * steps.shares
            else:
                carry[0, :, :units] = gradient
            if self._lstm:
                passes.lstm_backward(z, self._turned, *course, steps.lines, other, carry)
                recurrent, bias = z, z.sum(axis=0)
            else:
                passes.gru_backward(z, self._turned, *course, steps.lines, h, other, carry)
                recurrent, bias = other[:-1], np.array([z.sum(axis=0), other.sum(axis=0)])
            found = x.T @ z, h[steps.before, :units].T @ recurrent, bias
            narrow = (g.reshape(-1, wide)[:, :units].reshape(*g.shape[:-1], -1) for g in found)
            return z, list(narrow)

        return (steps.mean(h[:-1]) if pooled else h[steps.last])[:, :units], back
