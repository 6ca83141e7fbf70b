"""DeepState's rule for rows of equal changing rate, without comparing every pair of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_WIDEST_WAVE = 8192
_PRODUCT_ENTRIES = 2_000_000


@dataclass(frozen=True)
class Trends:
    """One set of label pairs a row: `sizes` is (rows,), and `pairs` is the sets end to end."""

    sizes: NDArray[np.int64]
    pairs: NDArray[Any]

    def take(self, rows: Indices) -> "Trends":
        sizes = self.sizes[rows]
        shifts = np.cumsum(self.sizes)[rows] - np.cumsum(sizes)
        return Trends(sizes, self.pairs[np.repeat(shifts, sizes) + np.arange(sizes.sum())])

    def hashes(self) -> NDArray[np.uint64]:
        """(rows,), equal for equal sets."""
        totals = np.zeros(len(self.pairs) + 1, dtype=np.uint64)
        np.cumsum(_scramble(self.pairs), out=totals[1:])
        return np.diff(totals[np.cumsum(self.sizes)], prepend=np.uint64(0))


def concat_trends(parts: Sequence[Trends]) -> Trends:
    sizes = np.concatenate([part.sizes for part in parts])
    return Trends(sizes, np.concatenate([part.pairs for part in parts]))


def _scramble(numbers: NDArray[Any]) -> NDArray[np.uint64]:
    """The SplitMix64 finalizer."""
    mixed = numbers.astype(np.uint64)
    mixed += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed


def order_by_rate(
    rates: NDArray[np.float64],
    trends: Trends,
    similarity: float,
    *,
    wanted: int | None = None,
    usable: Callable[[Indices], int] = len,
) -> tuple[Indices, int]:
    """Kept rows by falling rate, then deferred ones; and the count of kept rows.

    With `wanted`, only the head of that order may come back: enough rows for that many to be
    `usable`. A row's fate depends on the rows above it alone, so the rest need no look.
    """
    order = np.argsort(-rates, kind="stable")
    reach = len(order) if wanted is None else max(4 * wanted, 1)
    while True:
        head = order[:reach]
        deferred = _deferred(rates[head], trends.take(head), similarity)
        kept = head[~deferred]
        if reach >= len(order):
            return np.concatenate([kept, head[deferred]]), len(kept)
        if usable(kept) >= (wanted or 0):
            return kept, len(kept)
        reach *= 8


def _deferred(rates: NDArray[np.float64], trends: Trends, similarity: float) -> Mask:
    """Which rows are deferred, of rows that are sorted by rate."""
    deferred = (trends.sizes > 0) & (similarity < 1)
    if not deferred.any():
        return deferred
    ties = np.cumsum(np.diff(rates, prepend=rates[0]) != 0)
    # A repeat of an earlier trend is always deferred, by that row or by the one that deferred it.
    firsts = np.sort(np.unique(trends.hashes() + _scramble(~ties), return_index=True)[1])
    firsts = firsts[deferred[firsts]]
    deferred[firsts[_kept(ties[firsts], trends.take(firsts), similarity)]] = False
    return deferred


def _kept(ties: Indices, trends: Trends, similarity: float) -> Mask:
    """Settle the first few open rows of every tie at once, drop the rows they defer, repeat."""
    # Each tie gets columns of its own, so that one sparse product compares within all ties.
    codes = np.repeat(ties, trends.sizes) * (int(trends.pairs.max()) + 1)
    codes += trends.pairs.astype(np.int64)
    if codes.max() > 4 * len(codes):
        codes = np.unique(codes, return_inverse=True)[1]
    ones = np.ones(len(codes), dtype=np.float32)
    sets = sparse.csr_array((ones, codes, np.append(0, np.cumsum(trends.sizes))))

    kept = np.zeros(len(ties), dtype=bool)
    rows, width = np.arange(len(ties)), 4
    while len(rows):
        in_wave = np.ones(len(rows), dtype=bool)
        in_wave[width:] = ties[rows[width:]] != ties[rows[:-width]]
        wave, rows = rows[in_wave], rows[~in_wave]
        winners = wave[_first_come(sets[wave], similarity)]
        kept[winners] = True
        still_open = np.ones(len(rows), dtype=bool)
        for losers, _ in _alike(sets[rows], sets[winners], similarity):
            still_open[losers] = False
        rows, width = rows[still_open], min(2 * width, _WIDEST_WAVE)
    return kept


def _first_come(sets: Any, similarity: float) -> Mask:
    """The rows that are not too like an earlier row which itself stays."""
    links = np.concatenate([np.stack(pair) for pair in _alike(sets, sets, similarity)], axis=1)
    later, earlier = links[:, links[0] > links[1]]
    stays = np.ones(sets.shape[0], dtype=bool)
    while len(later):
        in_doubt = np.zeros(len(stays), dtype=bool)
        in_doubt[later] = True
        stays[later[~in_doubt[earlier]]] = False
        live = stays[later] & stays[earlier]
        later, earlier = later[live], earlier[live]
    return stays


def _alike(left: Any, right: Any, similarity: float) -> Iterator[tuple[Indices, Indices]]:
    """Pairs of a left and a right row whose Jaccard similarity is too great, a slice at a time."""
    if not left.shape[0]:
        return
    columns = right.T.tocsr()
    left_sizes, right_sizes = np.diff(left.indptr), np.diff(right.indptr)
    work = np.cumsum(left @ np.diff(columns.indptr)) // _PRODUCT_ENTRIES
    cuts = [0, *(np.flatnonzero(np.diff(work)) + 1), len(work)]
    for start, stop in pairwise(cuts):
        shared = left[start:stop] @ columns
        # The union is at least the left set, which rules most pairs out at little cost.
        floor = (similarity * left_sizes[start:stop] - 0.01).astype(np.float32)
        near = np.flatnonzero(shared.data > np.repeat(floor, np.diff(shared.indptr)))
        lefts = np.searchsorted(shared.indptr, near, side="right") - 1 + start
        rights, common = shared.indices[near], shared.data[near].astype(np.float64)
        close = common / (left_sizes[lefts] + right_sizes[rights] - common) > similarity
        yield lefts[close], rights[close]
