"""Weights, laid out as the kernels read them."""

import math
import threading

import numpy as np

from deepstate.models.recurrent import kernels
from deepstate.models.recurrent.network import Array, Cell
from deepstate.models.recurrent.vectors import WIDTH

_KINDS = {"lstm": kernels.LSTM, "gru": kernels.GRU, "rnn": kernels.RNN}


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def empty(*shape: int) -> Array:
    """Floats that begin on a cache line, so that no vector lies across two."""
    size = math.prod(shape)
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


class Buffer(threading.local):
    """Each thread's own large array. Fresh memory for each batch would cost a fifth more."""

    _floats = np.empty(0, np.float32)

    def take(self, rows: int, columns: int) -> Array:
        """It holds until this thread takes the buffer again."""
        if self._floats.size < rows * columns:
            self._floats = empty(rows * columns * 9 // 8)
        return self._floats[: rows * columns].reshape(rows, columns)


def widen(matrix: Array, gates: int = 1, fill: float = 0.0) -> Array:
    """(rows, gates * padded units)."""
    units = matrix.shape[1] // gates
    wide = empty(len(matrix), gates, padded(units))
    wide[..., :units], wide[..., units:] = matrix.reshape(len(matrix), gates, units), fill
    return wide.reshape(len(matrix), gates * padded(units))


def pack(matrix: Array, gates: int = 1) -> Array:
    """(panels, rows, WIDTH): strips of columns, each of which a product reads from end to end."""
    wide = widen(matrix, gates)
    panels = empty(wide.shape[1] // WIDTH, len(wide), WIDTH)
    panels[:] = wide.reshape(len(wide), len(panels), WIDTH).transpose(1, 0, 2)
    return panels


def pack_cell(cell: Cell) -> kernels.PackedCell:
    units, columns = cell.recurrent_kernel.shape
    bias, recurrent_bias = (
        np.zeros((1, columns)) if x is None else x[None] for x in (cell.bias, cell.recurrent_bias)
    )
    kind = kernels.GRU_RESET_BEFORE if cell.kind == "gru" and not cell.reset_after else None
    if cell.kind != "gru" or kind:
        bias, recurrent_bias = bias + recurrent_bias, np.zeros_like(bias)
    return kernels.PackedCell(
        kind or _KINDS[cell.kind],
        kernels.ACTIVATIONS.index(cell.activation),
        kernels.ACTIVATIONS.index(cell.gate_activation),
        *(pack(x, columns // units) for x in (cell.kernel, cell.recurrent_kernel)),
        *(widen(x, columns // units) for x in (bias, recurrent_bias)),
    )
