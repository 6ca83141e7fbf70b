"""Compiled loops: an LSTM or a GRU forward and backward through time, and a step of Adam.

Steps are packed. The rows are sorted by length, the longest first, and those still running at
step t have the lines `starts[t]` to `starts[t + 1]` of each array. `before[i]` is the line of the
step before line i, or the last line, which holds zeros.
"""

import numba
import numpy as np

from deepstate.models.recurrent.kernels import SIGMOID, TANH, _activate, _kernel, multiply
from deepstate.models.recurrent.network import Array
from deepstate.models.recurrent.vectors import WIDTH, load, store

# Adding and subtracting it turns a vanishing gradient into 0 before it is subnormal, and slow.
_FLUSH = 1e-16


@_kernel
def lstm_forward(
    z: Array, weights: Array, starts: Array, before: Array, h: Array, c: Array
) -> None:
    """`z` comes as the inputs' part of the gates, and is left as the gates' values."""
    u = h.shape[1]
    for t in range(len(starts) - 1):
        a, b = starts[t], starts[t + 1]
        multiply(h, before[a:b], weights, z[a:b], z[a:b])
        for r in range(a, b):
            for j in range(0, 4 * u, WIDTH):
                store(z, r, j, _activate(TANH if 2 * u <= j < 3 * u else SIGMOID, load(z, r, j)))
            for j in range(0, u, WIDTH):
                kept = load(z, r, u + j) * load(c, before[r], j)
                memory = kept + load(z, r, j) * load(z, r, 2 * u + j)
                store(c, r, j, memory)
                store(h, r, j, load(z, r, 3 * u + j) * _activate(TANH, memory))


@_kernel
def lstm_backward(
    z: Array, turned: Array, starts: Array, before: Array, lines: Array, c: Array, carry: Array
) -> None:
    """`z` is left as the gates' gradients.

    `carry[0]` comes as the gradient of each row's last output, and `carry[2]` as that of them all.
    """
    u, dh, dc, each = c.shape[1], carry[0], carry[1], carry[2]
    for t in range(len(starts) - 2, -1, -1):
        a, b = starts[t], starts[t + 1]
        for r in range(a, b):
            for j in range(0, u, WIDTH):
                i, f = load(z, r, j), load(z, r, u + j)
                g, o = load(z, r, 2 * u + j), load(z, r, 3 * u + j)
                out = load(dh, r - a, j) + load(each, r - a, j) + _FLUSH - _FLUSH
                squashed = _activate(TANH, load(c, r, j))
                memory = load(dc, r - a, j) + out * o * (1.0 - squashed * squashed)
                memory = memory + _FLUSH - _FLUSH
                store(z, r, j, memory * g * i * (1.0 - i))
                store(z, r, u + j, memory * load(c, before[r], j) * f * (1.0 - f))
                store(z, r, 2 * u + j, memory * i * (1.0 - g * g))
                store(z, r, 3 * u + j, out * squashed * o * (1.0 - o))
                store(dc, r - a, j, memory * f)
        if t:
            multiply(z, lines[a:b], turned, c[-1:], dh)


@_kernel
def gru_forward(
    z: Array, weights: Array, bias: Array, starts: Array, before: Array, h: Array, held: Array
) -> None:
    """As for the LSTM. `held` gets the state's part of the gates."""
    u = h.shape[1]
    for t in range(len(starts) - 1):
        a, b = starts[t], starts[t + 1]
        multiply(h, before[a:b], weights, bias, held[a:b])
        for r in range(a, b):
            for j in range(0, 2 * u, WIDTH):
                store(z, r, j, _activate(SIGMOID, load(z, r, j) + load(held, r, j)))
            for j in range(0, u, WIDTH):
                reset = load(z, r, u + j) * load(held, r, 2 * u + j)
                new = _activate(TANH, load(z, r, 2 * u + j) + reset)
                store(z, r, 2 * u + j, new)
                store(h, r, j, new + load(z, r, j) * (load(h, before[r], j) - new))


@_kernel
def gru_backward(
    z: Array,
    turned: Array,
    starts: Array,
    before: Array,
    lines: Array,
    h: Array,
    held: Array,
    carry: Array,
) -> None:
    """`z` and `held` are left as their gradients."""
    u, dh, each = h.shape[1], carry[0], carry[2]
    for t in range(len(starts) - 2, -1, -1):
        a, b = starts[t], starts[t + 1]
        for r in range(a, b):
            for j in range(0, u, WIDTH):
                keep, reset, new = load(z, r, j), load(z, r, u + j), load(z, r, 2 * u + j)
                out = load(dh, r - a, j) + load(each, r - a, j) + _FLUSH - _FLUSH
                d_new = out * (1.0 - keep) * (1.0 - new * new)
                d_keep = out * (load(h, before[r], j) - new) * keep * (1.0 - keep)
                d_reset = d_new * load(held, r, 2 * u + j) * reset * (1.0 - reset)
                store(z, r, j, d_keep)
                store(z, r, u + j, d_reset)
                store(z, r, 2 * u + j, d_new)
                store(held, r, j, d_keep)
                store(held, r, u + j, d_reset)
                store(held, r, 2 * u + j, d_new * reset)
                store(dh, r - a, j, out * keep)
        if t:
            multiply(held, lines[a:b], turned, dh[: b - a], dh)


@_kernel
def add_rows(table: Array, rows: Array, values: Array) -> None:
    for i in range(len(rows)):
        for j in range(table.shape[1]):
            table[rows[i], j] += values[i, j]


@_kernel
def adam(
    weights: Array, gradient: Array, mean: Array, square: Array, scale: float, rate: float
) -> None:
    """Flat arrays. The gradient counts `scale` times, and is then cleared."""
    one = numba.float32
    for i in range(len(weights)):
        g = gradient[i] * one(scale)
        m = one(0.9) * mean[i] + one(0.1) * g
        v = one(0.999) * square[i] + one(0.001) * g * g
        mean[i], square[i], gradient[i] = m + one(_FLUSH) - one(_FLUSH), v + one(1e-30), 0
        weights[i] -= one(rate) * m / (np.sqrt(v) + one(1e-7))
