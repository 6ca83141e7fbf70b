"""Compiled loops: a matrix product, the steps of a cell, and the summary of each step's answer.

Every array of floats is float32, and each gate's columns are padded to a multiple of `WIDTH`.
A matrix of weights is laid out by `weights.pack`. A row's result never depends on its batch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast, get_args

import numba

from deepstate.models.recurrent.network import Activation, Array
from deepstate.models.recurrent.vectors import (
    WIDTH,
    Vector,
    absolute,
    bits_as_exponent,
    full,
    largest,
    load,
    repeated,
    store,
    total,
    where_less,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# Rows that go through their steps together: their gates stay in a core's cache beside the weights.
# A product takes them six at a time.
BLOCK = 48
# Floats of weights that a product keeps near, while it goes through a block's rows.
_CACHED_WEIGHTS = 2**14
ACTIVATIONS = get_args(Activation)
LINEAR, TANH, SIGMOID, RELU, HARD_SIGMOID = range(len(ACTIVATIONS))
LSTM, GRU, GRU_RESET_BEFORE, RNN = range(4)

# Nothing is allocated here, so the threads need not contend for the arrays' reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _kernel(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder can be written to, so each process compiles anew.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def _inline(function: Function) -> Function:
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    )


class PackedCell(NamedTuple):
    """`kernel` has no rows where the inputs have been through it already."""

    kind: int
    activation: int
    gate_activation: int
    kernel: Array
    recurrent_kernel: Array
    bias: Array
    recurrent_bias: Array


class Summary(NamedTuple):
    """What `summarize` is told, in the first two, and what it fills in.

    Attributes:
        lengths: (rows,), the counts of steps.
        ranks: (1, columns), which falls from 0 by 1 a class.
        labels: (rows, steps), the most probable class.
        figures: (3, rows, steps), confidence, support and movement.
        finals: (rows, columns), the last step's probabilities.
    """

    lengths: Array
    ranks: Array
    labels: Array
    figures: Array
    finals: Array


@_inline
def _at_least(x: Vector, low: Vector) -> Vector:
    return where_less(x, low, low, x)


@_inline
def _tanh(x: Vector) -> Vector:
    """A ratio of polynomials: a minimax fit on [0, 8.4], whose error in float32 is under 4e-7."""
    x = _at_least(where_less(8.4, x, 8.4, x), -8.4)
    s = x * x
    p = (((1.428797849e-08 * s + 2.125182043e-05) * s + 0.003533561135) * s + 0.1341268592) * s
    q = (((8.148936088e-07 * s + 0.0003348459129) * s + 0.02602045982) * s + 0.4674599954) * s
    return x * (p + 0.9999999514) / (q + 1.0)


@_inline
def _exp(x: Vector) -> Vector:
    """For x <= 0: 2^n exp(r), with n whole and r small. Below 1e-30 it gives 0."""
    rounded = x * 1.442695041 + 12583039.0  # 1.5 * 2^23 + 127, whose lowest bits then hold n.
    n = rounded - 12583039.0
    r = (x - n * 0.693359375) + n * 2.12194440e-4
    p = ((((r * (1 / 720) + 1 / 120) * r + 1 / 24) * r + 1 / 6) * r + 0.5) * r + 1.0
    return where_less(x, -69.0, 0.0, (p * r + 1.0) * bits_as_exponent(rounded))


@_inline
def _activate(name: int, x: Vector) -> Vector:
    if name == SIGMOID:
        return 0.5 * _tanh(0.5 * x) + 0.5
    if name == TANH:
        return _tanh(x)
    if name == RELU:
        return _at_least(x, 0.0)
    if name == HARD_SIGMOID:
        return _at_least(where_less(3.0, x, 1.0, x * (1 / 6) + 0.5), 0.0)
    return x


@_kernel
def multiply(x: Array, rows: Array, weights: Array, start: Array, out: Array) -> None:
    """`out[:len(rows)] = start + x[rows] @ weights`. `start` is one row, or may be `out`."""
    group = max(_CACHED_WEIGHTS // (weights.shape[1] * WIDTH), 1)
    for block in range(0, len(rows), BLOCK):
        for first in range(0, len(weights), group):
            for a in range(block, min(block + BLOCK, len(rows)), 6):
                _six_rows(x, rows, a, weights[first : first + group], first * WIDTH, start, out)


@_inline
def _six_rows(
    x: Array, rows: Array, a: int, panels: Array, j: int, start: Array, out: Array
) -> None:
    """Their sums fill the registers. Where fewer are left, the last is computed again."""
    last, own = len(rows) - 1, int(len(start) > 1)
    b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
    e, f = min(a + 4, last), min(a + 5, last)
    ra, rb, rc, rd, re, rf = rows[a], rows[b], rows[c], rows[d], rows[e], rows[f]
    for panel in range(len(panels)):
        columns = panels[panel]
        sa, sb, sc = load(start, a * own, j), load(start, b * own, j), load(start, c * own, j)
        sd, se, sf = load(start, d * own, j), load(start, e * own, j), load(start, f * own, j)
        for k in range(len(columns)):
            w = load(columns, k, 0)
            sa, sb = sa + repeated(x, ra, k) * w, sb + repeated(x, rb, k) * w
            sc, sd = sc + repeated(x, rc, k) * w, sd + repeated(x, rd, k) * w
            se, sf = se + repeated(x, re, k) * w, sf + repeated(x, rf, k) * w
        store(out, a, j, sa)
        store(out, b, j, sb)
        store(out, c, j, sc)
        store(out, d, j, sd)
        store(out, e, j, se)
        store(out, f, j, sf)
        j += WIDTH


@_kernel
def activate(name: int, x: Array) -> None:
    for i in range(len(x)):
        for j in range(0, x.shape[1], WIDTH):
            store(x, i, j, _activate(name, load(x, i, j)))


@_kernel
def run_cell(
    cell: PackedCell,
    table: Array,
    entries: Array,
    firsts: Array,
    counts: Array,
    carry: Array,
    scratch: tuple[Array, Array, Array, Array],
    outputs: Array,
) -> None:
    """At step k, row r reads `table[entries[i]]` and writes `outputs[i]`, for i = firsts[r] + k.

    Args:
        counts: each row's steps, the most first, so that the rows still running are a prefix.
        carry: (2, rows, units), the output and the LSTM's memory, which are updated in place.
        scratch: two arrays (BLOCK, gates * units), room for BLOCK indices, and `arange(BLOCK)`.
    """
    z, held, read, each = scratch
    squash, gate, recurrent = cell.activation, cell.gate_activation, cell.recurrent_kernel
    u = carry.shape[2]
    for block in range(0, len(counts), BLOCK):
        h, c = carry[0, block:], carry[1, block:]
        n = min(BLOCK, len(counts) - block)
        for k in range(counts[block]):
            while counts[block + n - 1] <= k:
                n -= 1
            for r in range(n):
                read[r] = entries[firsts[block + r] + k]
            if cell.kernel.shape[1]:
                multiply(table, read[:n], cell.kernel, cell.bias, z)
            else:
                for r in range(n):
                    for j in range(0, z.shape[1], WIDTH):
                        store(z, r, j, load(table, read[r], j))
            if cell.kind == GRU:
                multiply(h, each[:n], recurrent, cell.recurrent_bias, held)
            elif cell.kind == GRU_RESET_BEFORE:
                multiply(h, each[:n], recurrent[: 2 * u // WIDTH], z, z)
                for r in range(n):
                    for j in range(0, u, WIDTH):
                        store(c, r, j, _activate(gate, load(z, r, u + j)) * load(h, r, j))
                multiply(c, each[:n], recurrent[2 * u // WIDTH :], cell.recurrent_bias, held)
            elif k or not _is_zero(h[:n]):
                multiply(h, each[:n], recurrent, z, z)
            for r in range(n):
                if cell.kind == LSTM and squash == TANH and gate == SIGMOID:
                    _lstm(TANH, SIGMOID, z, r, h, c)  # Compiled apart, with no choice in its loops.
                elif cell.kind == LSTM:
                    _lstm(squash, gate, z, r, h, c)
                elif cell.kind == RNN:
                    for j in range(0, u, WIDTH):
                        store(h, r, j, _activate(squash, load(z, r, j)))
                else:
                    _gru(squash, gate, cell.kind == GRU, z, held, r, h)
                for j in range(0, u, WIDTH):
                    store(outputs, firsts[block + r] + k, j, load(h, r, j))


@_inline
def _is_zero(x: Array) -> bool:
    mass = full(0.0)
    for i in range(len(x)):
        for j in range(0, x.shape[1], WIDTH):
            mass = mass + absolute(load(x, i, j))
    return bool(total(mass) == 0)


@_inline
def _lstm(squash: int, gate: int, z: Array, r: int, h: Array, c: Array) -> None:
    u = h.shape[1]
    # Short loops, since the CPU overlaps only so many chains of dependent instructions.
    for j in range(0, 4 * u, WIDTH):
        store(z, r, j, _activate(squash if 2 * u <= j < 3 * u else gate, load(z, r, j)))
    for j in range(0, u, WIDTH):
        memory = load(z, r, u + j) * load(c, r, j) + load(z, r, j) * load(z, r, 2 * u + j)
        store(c, r, j, memory)
        store(h, r, j, load(z, r, 3 * u + j) * _activate(squash, memory))


@_inline
def _gru(squash: int, gate: int, after: bool, z: Array, held: Array, r: int, h: Array) -> None:
    u = h.shape[1]
    for j in range(0, 2 * u, WIDTH):
        store(
            z, r, j, _activate(gate, load(z, r, j) + load(held, r, j) if after else load(z, r, j))
        )
    for j in range(0, u, WIDTH):
        rest = load(z, r, u + j) * load(held, r, 2 * u + j) if after else load(held, r, j)
        candidate = _activate(squash, load(z, r, 2 * u + j) + rest)
        store(h, r, j, candidate + load(z, r, j) * (load(h, r, j) - candidate))


@_kernel
def pool_prefixes(x: Array, counts: Array, maximum: bool, mean: bool) -> None:
    """Rows' steps follow one another in `x`. Each becomes the sum, maximum or mean up to it."""
    first = 0
    for count in counts:
        for k in range(1, count):
            before, here = x[first + k - 1], x[first + k]
            new = numba.float32(1 / (k + 1) if mean else 1)
            old = numba.float32(1 - new if mean else 1)
            for j in range(len(here)):
                here[j] = max(here[j], before[j]) if maximum else old * before[j] + new * here[j]
        first += count


@_kernel
def answer(
    x: Array, places: Array, weights: Array, bias: Array, room: Array, summary: Summary
) -> None:
    """`summarize` the logits `x[places] @ weights + bias`, a few rows at a time.

    They pass through `room`, which holds at least one row's steps, and never leave the cache.
    """
    lengths, first, row = summary.lengths, 0, 0
    while row < len(lengths):
        count, end = 0, row
        while end < len(lengths) and count + lengths[end] <= len(room):
            count, end = count + lengths[end], end + 1
        multiply(x, places[first : first + count], weights, bias, room)
        summarize(room, True, row, end, summary)
        first, row = first + count, end


@_kernel
def summarize(p: Array, softmax: bool, start: int, stop: int, summary: Summary) -> None:
    """Reduce these rows' steps, which follow one another in `p`, to a few numbers a step.

    With `softmax`, `p` holds logits, which become probabilities in place.
    """
    lengths, ranks, labels, figures, finals = summary
    first, columns = 0, p.shape[1]
    for row in range(start, stop):
        steps = p[first : first + lengths[row]]
        first += lengths[row]
        # One pass over all steps for each reduction, so that none waits for the one before.
        best = figures[0, row]
        for k in range(len(steps)):
            top = load(steps, k, 0)
            for j in range(WIDTH, columns, WIDTH):
                top = _at_least(top, load(steps, k, j))
            best[k] = largest(top)
        for k in range(len(steps) if softmax else 0):
            mass, top = full(0.0), full(best[k])
            for j in range(0, columns, WIDTH):
                x = _exp(load(steps, k, j) - top)
                store(steps, k, j, x)
                mass = mass + x
            best[k] = 1 / total(mass)
        for k in range(len(steps)):
            top, moved, rank = full(best[k]), full(0.0), full(-columns)
            scale = top if softmax else full(1.0)
            for j in range(columns - WIDTH, -1, -WIDTH):  # The first of equals wins.
                x = load(steps, k, j) * scale
                store(steps, k, j, x)
                moved = moved + absolute(x - load(steps, max(k - 1, 0), j))
                rank = where_less(x, top, rank, load(ranks, 0, j))
            labels[row, k], figures[2, row, k] = -largest(rank), total(moved) / 2
        for k in range(len(steps)):
            figures[1, row, k] = steps[k, labels[row, len(steps) - 1]]
        for j in range(0, columns, WIDTH):
            store(finals, row, j, load(steps, len(steps) - 1, j))
