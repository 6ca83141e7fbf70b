"""The whole pool as one round sees it.

Each round stores only the rows that are new to it, and their variants. Its catalog lists the parts
that earlier rounds stored.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import read_json, write_json
from deepstate.curation.traffic import Traffic, ages_of
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.store import StoredRows
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.params import read_settings
from deepstate.workspace.records import RoundRecord

_FILE = "catalog.json"
# A round's `occurrences` has a line for each that it counted. That is of the pool `row` with this
# number or, where `given` is not empty, of the labeled row at that place. Its `time` is in
# seconds, from a column if it `is_dated`. `round` first read it, and `key` tells it from others.
_TYPES: dict[str, Any] = {
    "row": int,
    "given": "str",
    "key": "uint64",
    "round": int,
    "time": float,
    "is_dated": bool,
}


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


def read_parts(round_: RoundFolder | None) -> list[Part]:
    return [Part(**part) for part in read_json(round_.variants / _FILE)] if round_ else []


def has_catalog(round_: RoundFolder) -> bool:
    return (round_.variants / _FILE).is_file()


def last_with_catalog(workspace: WorkspaceFolder) -> RoundFolder | None:
    return next(filter(has_catalog, reversed(workspace.rounds())), None)


def write_parts(folder: Path, parts: Iterable[Part]) -> None:
    write_json(folder / _FILE, [asdict(part) for part in parts])


def read_occurrences(
    rounds: Iterable[RoundFolder], columns: Sequence[str] = (*_TYPES,)
) -> pd.DataFrame:
    files = [round_.occurrences for round_ in rounds if round_.occurrences.is_file()]
    if not files:
        return pd.DataFrame(columns=list(_TYPES)).astype(_TYPES)[list(columns)]
    tables = [pd.read_parquet(file, columns=list(columns)) for file in files]
    return pd.concat(tables, ignore_index=True)


def places_of(given: pd.DataFrame) -> "pd.Series[str]":
    """Where each labeled row is stored. Unlike its id, that tells nothing of its content."""
    return given["folder"] + "/" + given["shard"].astype("str") + "/" + given["row"].astype("str")


class Catalog:
    """Pool rows are numbered in the order they came. Candidates are they and their variants."""

    def __init__(self, round_: RoundFolder) -> None:
        self.root, self._round = round_.root, round_
        self.parts = read_parts(round_)
        self.pieces = list(self._pieces())

    def _pieces(self) -> Iterator[Piece]:
        first = 0
        for part in self.parts:
            for shard, size in enumerate(part.sizes):
                yield Piece(part.pool, shard, size, first, size, False)
                if count := size * part.variants_per_row:
                    yield Piece(part.variants, shard, count, first, size, True)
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

    @cached_property
    def traced(self) -> NDArray[np.intp]:
        """The positions of the candidates that are not retired, which a round's traces follow."""
        return self.traffic().traced(self.parents)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value for each `traced` candidate, one for each candidate: 0 if it is retired."""
        spread = np.zeros(len(self.parents), values.dtype)
        spread[self.traced] = values
        return spread

    def traffic(self, given: Callable[[], Rows] | None = None) -> Traffic:
        """With the copies of labeled rows, if these are `given`."""
        lines, size, labeled = self._occurrences, len(self.originals), None
        is_copy = (lines["given"] != "").to_numpy()
        rows = np.where(is_copy, -1, lines["row"])
        if given and is_copy.any():
            labeled = given()
            labeled = labeled.take(places_of(labeled.table).isin(lines["given"]))
            places = pd.Index(places_of(labeled.table)).get_indexer(pd.Index(lines["given"]))
            rows = np.where(places >= 0, size + places, rows)
        ages, is_live = (lines[name].to_numpy()[rows >= 0] for name in ("age", "is_live"))
        return Traffic(size, rows[rows >= 0], ages, is_live, labeled)

    @cached_property
    def _occurrences(self) -> pd.DataFrame:
        """With each one's `age`, and whether it `is_live`. A row with none has occurred once."""
        lines = read_occurrences([*self._round.earlier, self._round])
        newest = lines["time"].max()
        rounds = np.repeat([p.round for p in self.parts], [sum(p.sizes) for p in self.parts])
        uncounted = np.bincount(lines["row"][lines["given"] == ""], minlength=len(rounds)) == 0
        if len(rows := np.flatnonzero(uncounted)):
            times = {n: self._time_of(n) for n in np.unique(rounds[rows]).tolist()}
            once = pd.DataFrame(
                {"row": rows, "given": "", "round": rounds[rows], "is_dated": False}
            )
            lines = pd.concat([lines, once.assign(time=once["round"].map(times))])
        is_dated = lines["is_dated"].sum() > len(lines) / 2
        clock = lines["time"].fillna(newest) if is_dated else lines["round"]
        oldest = newest - read_settings(self._round.params).pool.max_seconds
        return lines.assign(
            age=ages_of(lines["round"].to_numpy(), clock.to_numpy()),
            is_live=~(lines["time"] < oldest),
        )

    def _time_of(self, number: int) -> float:
        """When an earlier round closed; NaN for this one."""
        if number == self._round.number:
            return np.nan
        return pd.Timestamp(
            RoundRecord.read(RoundFolder(self.root, number).record).closed
        ).timestamp()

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


def held_out_rows(rounds: Iterable[RoundFolder]) -> dict[str, float]:
    """The ids that these rounds drew to judge by, each with a weight that evens out the odds."""
    held: dict[str, float] = {}
    for round_ in rounds:
        if round_.picks.is_file() and "held" in (picks := pd.read_parquet(round_.picks)):
            weights = 1 / picks[picks["held"]].set_index("id")["inclusion"]
            held.update(zip(weights.index, weights / weights.mean(), strict=True))
    return held
