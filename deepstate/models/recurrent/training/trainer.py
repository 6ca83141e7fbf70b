"""Steps of Adam for: an embedding or none, one LSTM or GRU in one or both directions, dense layers.

A step's matrix products are too small to share between cores, so two threads take half a batch
each. There are always two halves, so that the weights do not depend on the count of cores.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from deepstate.models.recurrent.network import Array
from deepstate.models.recurrent.training import passes
from deepstate.models.recurrent.weights import empty, pack, padded, widen


@dataclass(frozen=True)
class Shape:
    """The weights come in Keras's order and layout: the embedding; for each direction the kernel,
    the recurrent kernel and the bias; for each dense layer the kernel and the bias.

    Attributes:
        padding: the token id, or the value of all features, that marks a step to skip.
        dropouts: the rate before the recurrent layer, and before each dense one.
    All dense layers but the last have a ReLU, and the last gives logits.
    """

    lstm: bool
    directions: int
    embedding: bool
    padding: float | None
    dropouts: tuple[float, ...]


class Trainer:
    """`weights` are its own copies, and change with each step."""

    def __init__(self, shape: Shape, weights: list[Array], seed: int) -> None:
        self._shape, self._steps = shape, 0
        self._flat = np.concatenate([w.ravel() for w in weights]).astype(np.float32)
        self._gradient, self._mean, self._square = np.zeros((3, len(self._flat)), np.float32)
        cuts = np.cumsum([w.size for w in weights])[:-1]
        self.weights, self._gradients = (
            [part.reshape(w.shape) for part, w in zip(np.split(flat, cuts), weights, strict=True)]
            for flat in (self._flat, self._gradient)
        )
        self._random = np.random.default_rng(seed).spawn(2)

    @contextmanager
    def running(self) -> Iterator[Callable[[Array, Array, float], float]]:
        """Gives `step(inputs, targets, rate)`, which returns the mean cross-entropy.

        `targets` is (rows, classes). A row of zeros teaches nothing.
        """
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(1) as thread,
            np.errstate(all="ignore"),
        ):
            yield partial(self._step, thread)

    def _step(self, thread: ThreadPoolExecutor, x: Array, targets: Array, rate: float) -> float:
        shape, first = self._shape, int(self._shape.embedding)
        lanes = [
            _Lane(shape.lstm, *self.weights[n : n + 3])
            for n in range(first, first + 3 * shape.directions, 3)
        ]
        work = [
            partial(self._half, lanes, x[n::2], targets[n::2] / np.float32(len(x)), n)
            for n in range(2)
        ]
        other = thread.submit(work[1]) if len(x) > 1 else None
        loss = 0.0
        for part, tokens, gradients in [work[0](), *([other.result()] if other else [])]:
            loss += part
            if first:
                passes.add_rows(self._gradients[0], tokens, gradients[0])
            for total, gradient in zip(self._gradients[first:], gradients[first:], strict=True):
                total += gradient
        self._steps += 1
        rate *= (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        clip = 1 / max(float(np.sqrt(self._gradient @ self._gradient)), 1)
        passes.adam(self._flat, self._gradient, self._mean, self._square, clip, rate)
        return loss

    def _half(
        self, lanes: "list[_Lane]", x: Array, targets: Array, side: int
    ) -> tuple[float, Array, list[Array]]:
        """The loss, the tokens read, and the gradients. The embedding's has a line a token."""
        shape, random = self._shape, self._random[side]

        def dropout(like: Array, rate: float) -> Array:
            kept = random.random(like.shape, np.float32) >= rate if rate else np.ones(1)
            return np.divide(kept, 1 - rate, dtype=np.float32)

        real = np.ones(x.shape[:2], bool)
        if shape.padding is not None:
            real = (x != shape.padding).reshape(*real.shape, -1).any(axis=2)
        order = np.argsort(-real.sum(axis=1), kind="stable")
        steps, read, targets = (
            _Steps(real[order].sum(axis=1)),
            x[order][real[order]],
            targets[order],
        )
        inputs = self.weights[0][read] if shape.embedding else read
        kept = dropout(inputs, shape.dropouts[0])
        inputs = np.multiply(inputs, kept, dtype=np.float32)
        runs = [lane.run(inputs[steps.reads(n > 0)], steps) for n, lane in enumerate(lanes)]

        dense = self.weights[shape.embedding + 3 * len(lanes) :]
        top = np.hstack([final for final, _ in runs])
        layers: list[tuple[Array, ...]] = []
        for kernel, bias, rate in zip(dense[::2], dense[1::2], shape.dropouts[1:], strict=True):
            passed = dropout(top, rate) * (top > 0 if layers else 1)
            layers.append((kernel, passed, top * passed))
            top = layers[-1][2] @ kernel + bias
        logs = log_softmax(top, axis=1)
        slope, head = np.exp(logs) * targets.sum(axis=1, keepdims=True) - targets, list[Array]()
        for kernel, passed, below in reversed(layers):
            head = [below.T @ slope, slope.sum(axis=0), *head]
            slope = slope @ kernel.T * passed

        gradients = [np.zeros_like(inputs)] if shape.embedding else []
        for n, ((_, back), part) in enumerate(zip(runs, np.hsplit(slope, len(runs)), strict=True)):
            of_gates, own = back(part)
            gradients += own
            if shape.embedding:
                places = steps.reads(n > 0)
                gradients[0][places] += of_gates @ lanes[n].kernel.T
        if shape.embedding:
            gradients[0] *= kept
        return -float((targets * logs).sum()), read, [*gradients, *head]


class _Steps:
    """Where each step of rows with these lengths, the longest first, lies when they are packed."""

    def __init__(self, lengths: Array) -> None:
        running = np.arange(lengths.max())[:, None] < lengths
        self._lengths, (self._time, self._row) = lengths, np.nonzero(running)
        self.starts = np.concatenate([[0], np.cumsum(running.sum(axis=1))])
        self.lines, zeros = np.arange(len(self._row)), len(self._row)
        self.before = np.where(self._time > 0, self.starts[self._time - 1] + self._row, zeros)
        self.last = np.where(lengths > 0, self.starts[lengths - 1] + np.arange(len(lengths)), zeros)

    def reads(self, backward: bool) -> Array:
        """For each line, its place among the steps as they follow one another row by row."""
        back = self._time + 1 if backward else self._lengths[self._row] - self._time
        return np.asarray(np.cumsum(self._lengths)[self._row] - back)


class _Lane:
    """One direction's weights, laid out for the kernels."""

    def __init__(self, lstm: bool, kernel: Array, recurrent: Array, bias: Array) -> None:
        self._lstm, self._units, self._gates = lstm, len(recurrent), 4 if lstm else 3
        self.kernel = widen(kernel, self._gates)
        self._bias = widen(bias.reshape(-1, kernel.shape[1]), self._gates)
        self._recurrent = pack(recurrent, self._gates)
        self._turned = pack(widen(recurrent, self._gates).T)

    def run(
        self, x: Array, steps: _Steps
    ) -> tuple[Array, Callable[[Array], tuple[Array, list[Array]]]]:
        """Each row's last output, and the function from its gradient to the gates' and weights'."""
        units, wide, course = self._units, padded(self._units), (steps.starts, steps.before)
        z = np.matmul(x, self.kernel, out=empty(len(x), self._gates * wide))
        z += self._bias[0]
        h, other = empty(len(x) + 1, wide), empty(len(x) + 1, wide if self._lstm else 3 * wide)
        h[-1] = other[-1] = 0
        if self._lstm:
            passes.lstm_forward(z, self._recurrent, *course, h, other)
        else:
            passes.gru_forward(z, self._recurrent, self._bias[1:], *course, h, other)

        def back(slope: Array) -> tuple[Array, list[Array]]:
            carry = np.zeros((2, len(slope), wide), np.float32)
            carry[0, :, :units] = slope
            if self._lstm:
                passes.lstm_backward(z, self._turned, *course, steps.lines, other, carry)
                recurrent, bias = z, z.sum(axis=0)
            else:
                passes.gru_backward(z, self._turned, *course, steps.lines, h, other, carry[0])
                recurrent, bias = other[:-1], np.array([z.sum(axis=0), other.sum(axis=0)])
            found = x.T @ z, h[steps.before, :units].T @ recurrent, bias
            narrow = (g.reshape(-1, wide)[:, :units].reshape(*g.shape[:-1], -1) for g in found)
            return z, list(narrow)

        return h[steps.last, :units], back
