"""The whole pool as one round sees it.

Each round stores only the rows that are new to it, and their variants. Its catalog lists the parts
that earlier rounds stored.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import read_json, write_json
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.store import StoredRows
from deepstate.workspace.layout import Round

_FILE = "catalog.json"


@dataclass(frozen=True)
class Part:
    """The rows that one round took in. `recipe` is a hash of what shaped their variants."""

    round: int
    pool: str
    sizes: list[int]
    variants: str
    variants_per_row: int
    recipe: str


@dataclass(frozen=True)
class Piece:
    """One stored shard: pool rows `first` to `first + parents`, or their variants."""

    folder: str
    shard: int
    size: int
    first: int
    parents: int
    is_variant: bool
    round: int

    def load(self, root: Path) -> Rows:
        return StoredRows(root / self.folder).shard(self.shard)


def read_parts(round_: Round | None) -> list[Part]:
    return [Part(**part) for part in read_json(round_.variants / _FILE)] if round_ else []


def has_catalog(round_: Round) -> bool:
    return (round_.variants / _FILE).is_file()


def write_parts(folder: Path, parts: Iterable[Part]) -> None:
    write_json(folder / _FILE, [asdict(part) for part in parts])


class Catalog:
    """Pool rows are numbered in the order they came. Candidates are they and their variants."""

    def __init__(self, round_: Round) -> None:
        self.root = round_.root
        self.parts = read_parts(round_)
        self.pieces = list(self._pieces())

    def _pieces(self) -> Iterator[Piece]:
        first = 0
        for part in self.parts:
            for shard, size in enumerate(part.sizes):
                yield Piece(part.pool, shard, size, first, size, False, part.round)
                if count := size * part.variants_per_row:
                    yield Piece(part.variants, shard, count, first, size, True, part.round)
                first += size

    @cached_property
    def ids(self) -> "pd.Series[str]":
        """The id of each pool row."""
        ids = [StoredRows(self.root / part.pool).table(["id"])["id"] for part in self.parts]
        return pd.concat(ids, ignore_index=True) if ids else pd.Series([], dtype="str")

    @cached_property
    def parents(self) -> NDArray[np.int64]:
        """For each candidate, the number of the pool row that it is or comes from."""
        numbers = [piece.first + np.arange(piece.size) % piece.parents for piece in self.pieces]
        return np.concatenate([np.empty(0, np.int64), *numbers])

    @cached_property
    def originals(self) -> NDArray[np.intp]:
        """For each pool row, its position among the candidates."""
        kinds = np.array([piece.is_variant for piece in self.pieces], dtype=bool)
        return np.flatnonzero(~np.repeat(kinds, [piece.size for piece in self.pieces]))

    def take(self, candidates: NDArray[Any]) -> Rows:
        """These candidates, each with the `folder`, `shard` and `row` at which it is stored."""
        places = self.locate(candidates)
        return fetch(self.root, places).assign(**{name: places[name] for name in places.columns})

    def fetch(self, candidates: NDArray[Any]) -> Rows:
        return fetch(self.root, self.locate(candidates))

    def locate(self, candidates: NDArray[Any]) -> pd.DataFrame:
        """The `folder`, `shard` and `row` at which each of these candidates is stored."""
        starts = np.cumsum([0, *(piece.size for piece in self.pieces)])
        numbers = np.searchsorted(starts, candidates, side="right") - 1
        return pd.DataFrame(
            {
                "folder": pd.array([self.pieces[n].folder for n in numbers], dtype="str"),
                "shard": np.array([self.pieces[n].shard for n in numbers], dtype=np.int64),
                "row": candidates - starts[numbers],
            }
        )


def fetch(root: Path, places: pd.DataFrame) -> Rows:
    """The rows at one or more places (`folder`, `shard`, `row`), in that order."""
    parts, positions = [], []
    rows = places["row"].to_numpy()
    groups: Any = places.groupby(["folder", "shard"], sort=False).indices
    for (folder, shard), members in groups.items():
        parts.append(StoredRows(root / folder).shard(int(shard)).take(rows[members]))
        positions.append(members)
    return concat(parts).take(np.argsort(np.concatenate(positions)))


def held_out_rows(rounds: Iterable[Round]) -> dict[str, float]:
    """The ids that these rounds drew to judge by, each with a weight that evens out the odds."""
    held: dict[str, float] = {}
    for round_ in rounds:
        if round_.picks.is_file() and "held" in (picks := pd.read_parquet(round_.picks)):
            weights = 1 / picks[picks["held"]].set_index("id")["inclusion"]
            held.update(zip(weights.index, weights / weights.mean(), strict=True))
    return held


def group_pieces(pieces: Sequence[Piece], rows: int) -> list[list[Piece]]:
    """Join neighbouring pieces into groups of up to `rows` rows, so that small ones cost little."""
    groups: list[list[Piece]] = []
    filled = rows
    for piece in pieces:
        if filled + piece.size > rows:
            groups.append([])
            filled = 0
        groups[-1].append(piece)
        filled += piece.size
    return groups
