"""One direction of one layer, run over a batch without any step that can be saved."""

from dataclasses import dataclass

import numpy as np

from deepstate.models.recurrent import kernels
from deepstate.models.recurrent.network import Array, Cell
from deepstate.models.recurrent.weights import Buffer, empty, pack_cell, padded

# Bytes of one folded table. A larger embedding is looked up as it is.
_LARGEST_TABLE = 2**28


@dataclass(frozen=True)
class Steps:
    """`table[places[row, step], :width]` is a row's vector at a step."""

    table: Array
    places: Array
    width: int

    def values(self) -> Array:
        return np.take(self.table, self.places, axis=0)[..., : self.width]


class Direction:
    """With an `embedding`, its inputs are token ids, and that is their table.

    The embedding is then folded into the input weights, a token at its first use, so that a step
    costs one look-up and one matrix product.
    """

    def __init__(self, cell: Cell, embedding: Array | None = None) -> None:
        self.units = len(cell.recurrent_kernel)
        self.way = slice(None, None, -1 if cell.backwards else 1)
        self._cell, self._reads_tokens = pack_cell(cell), embedding is not None
        self._buffer = Buffer()
        self._folded: Array | None = None
        self._after_padding: dict[tuple[int, int], Array] = {}
        columns = self._cell.bias.shape[1]
        if embedding is not None and 4 * len(embedding) * columns <= _LARGEST_TABLE:
            self._folded = empty(len(embedding), columns)
            self._ready = np.zeros(len(embedding), bool)

    def run(self, inputs: Steps, real: Array, masked: bool) -> Steps:
        """The output after each step. Passing over padding leaves it as it was: 0 at the start."""
        if inputs.width != self._cell.kernel.shape[1]:
            raise ValueError(
                f"A cell of {self._cell.kernel.shape[1]} inputs is given {inputs.width}."
            )
        way = self.way
        entries, real = inputs.places[:, way], real[:, way]
        rows, steps = real.shape
        read = real if masked else np.ones_like(real)
        log = np.zeros((2, 1, padded(self.units)), np.float32)
        skipped = np.zeros(rows, np.intp)
        if self._reads_tokens and not masked and not real[:, 0].all():
            # Rows that begin with the same padding share their states, which are computed once.
            token = int(entries[real[:, 0].argmin(), 0])
            read = np.logical_or.accumulate(entries != token, axis=1)
            log, skipped = self._through_padding(inputs.table, token, steps), (~read).sum(axis=1)
        done = np.broadcast_to(np.arange(1, steps + 1), read.shape)
        before = 0 if masked else done
        if not read.all():
            done = np.cumsum(read, axis=1)
        counts, logged = done[:, -1], log.shape[1]
        firsts, order = np.cumsum(counts) - counts, np.argsort(-counts, kind="stable")
        outputs = self._buffer.take(logged + int(counts.sum()), log.shape[2])
        outputs[:logged] = log[0]
        carry = empty(2, rows, log.shape[2])
        carry[:] = log[:, skipped[order]]
        self._advance(
            inputs.table, entries[read], firsts[order], counts[order], carry, outputs[logged:]
        )
        places = logged - 1 + firsts[:, None] + done
        if not read[:, 0].all():
            places = np.where(done > 0, places, before)
        return Steps(outputs, places[:, way], self.units)

    def _advance(
        self, table: Array, entries: Array, firsts: Array, counts: Array, carry: Array, out: Array
    ) -> None:
        cell = self._cell
        if self._folded is not None:
            # Two threads may fold one token at once. They then write the same numbers.
            if len(new := np.unique(entries[~self._ready[entries]])):
                folded = empty(len(new), self._folded.shape[1])
                kernels.multiply(table, new, cell.kernel, cell.bias, folded)
                self._folded[new], self._ready[new] = folded, True
            table, cell = self._folded, cell._replace(kernel=np.empty((0, 0, 0), np.float32))
        gates = empty(2, kernels.BLOCK, cell.bias.shape[1])
        scratch = gates[0], gates[1], np.empty(kernels.BLOCK, np.intp), np.arange(kernels.BLOCK)
        kernels.run_cell(cell, table, entries, firsts, counts, carry, scratch, out)

    def _through_padding(self, table: Array, token: int, steps: int) -> Array:
        """(2, steps + 1, units): the carry after each count of this token, from 0 on."""
        if (log := self._after_padding.get((token, steps))) is None:
            log = np.zeros((2, steps + 1, padded(self.units)), np.float32)
            carry, one = log[:, :1].copy(), np.ones(1, np.intp)
            for step in range(1, steps + 1):
                self._advance(table, one * token, one * 0, one, carry, log[0, step:])
                log[1, step] = carry[1, 0]
            self._after_padding = {(token, steps): log}
        return log
