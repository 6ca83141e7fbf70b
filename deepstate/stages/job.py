"""What a stage's function is given, and how a stage is run."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from deepstate._files import read_json, write_json
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema
from deepstate.datasets.store import StoredRows
from deepstate.datasets.validation.expectations import Report
from deepstate.errors import DeepStateError
from deepstate.labeling.entries import Entry
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.models.model import Model
from deepstate.stages.classifiers import classifier_in
from deepstate.workspace import stamps
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import PARAMS, Base, RoundFolder
from deepstate.workspace.params import read_settings
from deepstate.workspace.settings import Settings
from deepstate.workspace.stage_table import Stage
from deepstate.workspace.versioning import provenance

Where = TypeVar("Where", Base, RoundFolder)
# Calls each of the functions once, in any order and in any process.
Runner = Callable[[Sequence[Callable[[], None]]], None]


def one_by_one(work: Sequence[Callable[[], None]]) -> None:
    for function in work:
        function()


@dataclass(frozen=True)
class Job(Generic[Where]):
    """`position` is the file that says how much of the ledger the stage may see.

    Outside a stage, `known` takes its place.
    """

    workspace: WorkspaceFolder
    where: Where
    settings: Settings
    run_shards: Runner = one_by_one
    position: Path | None = None
    known: Resolution | None = None

    @property
    def root(self) -> Path:
        return self.workspace.root

    @property
    def base(self) -> Base:
        return self.workspace.base

    @property
    def seed(self) -> int:
        return self.settings.seed_of(self.where.number)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def schema(self) -> Schema:
        return self.workspace.schema()

    @cached_property
    def curated(self) -> Curated:
        """The labeled data as of the stage's position. The base sees none of the ledger."""
        return Curated(self.workspace, self.known or resolve(self._seen(), self.settings.labeling))

    def _seen(self) -> list[Entry]:
        noted = read_json(self.position) if self.position else {}
        if not (count := noted.get("entries")):
            return []
        entries = self.workspace.ledger.entries(count)
        if entries[-1].hash != noted.get("hash", entries[-1].hash):
            raise DeepStateError(
                f"The ledger is not the one of {self.position}. Run `deepstate verify`."
            )
        return entries

    def split(self, name: str, *, variants: bool = False) -> Rows:
        """A split of the labeled rows; with `variants`, followed by each of their variants in turn.

        So row i is, or comes from, row i modulo the size of the split. In a round the rows are
        curated, and the columns `folder`, `shard` and `row` say where each is stored.
        """
        if isinstance(self.where, RoundFolder):
            rows = self.curated.split(name, variants=variants)
            if name == "train" or not self._model_may_have_seen_splits:
                return rows
            base = self.workspace.relative(self.base.folder)
            return rows.take(~rows.table["folder"].str.startswith(base).to_numpy(bool))
        folders = [self.base.splits, *([self.base.variants] if variants else [])]
        return concat([StoredRows(folder / name).load() for folder in folders])

    @cached_property
    def _model_may_have_seen_splits(self) -> bool:
        """Whether any validation and test rows of the base came from a user's model's own file."""
        if self.settings.may_draw_splits or self.settings.labeled.path is None:
            return False
        return "split" not in StoredRows(self.base.labeled).shard(0).table

    def model(self, folder: Path) -> Model:
        """A stored model, with the classes as they are named at the stage's position."""
        return self.curated.renamed(classifier_in(folder), folder)

    def require(self, boundary: str, report: Report) -> None:
        """Store a validation's results, and stop if it failed."""
        write_json(self.where.validation(boundary), report.to_json())
        report.raise_if_failed()

    def scratch(self, stage: str, key: object) -> Path:
        """A folder that outlives a crash, and is found again as long as `key` is the same."""
        home = self.workspace.local / "scratch" / stage
        folder = home / stamps.json_hash([key, provenance.environment().to_json()])[:16]
        for other in set(home.glob("*")) - {folder}:
            shutil.rmtree(other)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def settings_for(where: Base | RoundFolder) -> Settings:
    return read_settings(where.params if isinstance(where, RoundFolder) else where.root / PARAMS)


def run_stage(
    workspace: WorkspaceFolder,
    where: Base | RoundFolder,
    stage: Stage,
    run_shards: Runner = one_by_one,
) -> None:
    """Clear the stage's outputs and make them anew. Both `dvc repro` and the flow come here."""
    for path in stage.outputs:
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    module, _, name = stage.function.partition(":")
    function = getattr(import_module(f"deepstate.stages.{module}"), name)
    started, clock = stamps.now(), time.perf_counter()
    position = next((path for path in where.positions if path in stage.deps), None)
    function(Job(workspace, where, settings_for(where), run_shards, position))  # type: ignore[type-var]
    provenance.note_stage(where, stage.name, started, time.perf_counter() - clock)
