"""A round's traces on disk: for each shard, one `.npy` file an array, read memory-mapped."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, overload

import numpy as np

from deepstate._files import atomic, read_json, write_json
from deepstate.models.confidence import Answers, MultiLabelHead, decide
from deepstate.selection.traces import ARRAYS, Traces, halved
from deepstate.workspace.layout import RoundFolder

FORMAT = 1
INDEX = "traces.json"
VALIDATION = "validation"


def write_traces(folder: Path, traces: Traces) -> None:
    """The folder is whole once `has_traces` says so."""
    few_classes = traces.probabilities.shape[1] <= np.iinfo(np.int8).max
    for name in ARRAYS:
        array = halved(name, getattr(traces, name))
        if name == "labels" and few_classes:
            array = array.astype(np.int8)
        with atomic(folder / f"{name}.npy") as temporary, temporary.open("wb") as stream:
            np.save(stream, array, allow_pickle=False)
    write_json(folder / "device.json", traces.device)


def has_traces(folder: Path) -> bool:
    return (folder / "device.json").is_file()


def read_array(folder: Path, name: str) -> Any:
    return np.load(folder / f"{name}.npy", mmap_mode="r")


def read_traces(folder: Path) -> Traces:
    arrays = {name: read_array(folder, name) for name in ARRAYS}
    wide = {
        name: np.asarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
        for name, array in arrays.items()
    }
    return Traces(**wide, device=read_json(folder / "device.json"))  # type: ignore[arg-type]


class StoredTraces(Sequence[Traces]):
    """The candidates' traces, in the order of the round's catalog. A shard loads when indexed.

    A closed round has them only with `pool.keep_traces`.
    """

    def __init__(self, round_: RoundFolder) -> None:
        about, folder = read_json(round_.traces / INDEX), round_.candidate_traces
        self.classes: list[str] = about["classes"]
        self.traced: bool = about["traced"]
        self._head: MultiLabelHead | None = about.get("multi_label")
        self.shards = [folder / f"{number:05d}" for number in range(about["shards"])]

    def __len__(self) -> int:
        return len(self.shards)

    @overload
    def __getitem__(self, index: int) -> Traces: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Traces]: ...
    def __getitem__(self, index: int | slice) -> Traces | Sequence[Traces]:
        if isinstance(index, slice):
            return [read_traces(shard) for shard in self.shards[index]]
        return read_traces(self.shards[index])

    def outputs(self) -> Answers:
        """The model's answer for each candidate."""
        shards = (read_array(shard, "probabilities") for shard in self.shards)
        return Answers.joined(
            map(self.decide, chain([np.zeros((0, len(self.classes)), np.float32)], shards))
        )

    def decide(self, probabilities: Any) -> Answers:
        return decide(probabilities, self.classes, self._head)
