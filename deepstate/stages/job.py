"""What a stage's function is given, and how a stage is run."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from deepstate._files import read_json, write_json
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import PARAMS, Base, Round
from deepstate.workspace.params import read_settings
from deepstate.workspace.settings import Settings
from deepstate.workspace.stage_table import Stage
from deepstate.workspace.versioning import provenance

if TYPE_CHECKING:
    import numpy as np

    from deepstate.datasets.rows import Rows
    from deepstate.datasets.schema import Schema
    from deepstate.datasets.validation.expectations import Report

Where = TypeVar("Where", Base, Round)
# Calls each of the functions once, in any order and in any process.
Runner = Callable[[Sequence[Callable[[], None]]], None]


def one_by_one(work: Sequence[Callable[[], None]]) -> None:
    for function in work:
        function()


@dataclass(frozen=True)
class Job(Generic[Where]):
    workspace: WorkspaceFolder
    where: Where
    settings: Settings
    run_shards: Runner = one_by_one

    @property
    def root(self) -> Path:
        return self.workspace.root

    @property
    def base(self) -> Base:
        return self.workspace.base

    @property
    def seed(self) -> int:
        """Differs from round to round."""
        return (self.settings.seed + 1_000_003 * self.where.number) % 2**31

    def rng(self) -> "np.random.Generator":
        import numpy as np

        return np.random.default_rng(self.seed)

    def schema(self) -> "Schema":
        from deepstate.datasets.schema import Schema

        return Schema.from_json(read_json(self.base.schema))

    def split(self, name: str, *, variants: bool = False) -> "Rows":
        """A split of the labeled rows; with `variants`, followed by each of their variants in turn.

        So row i is, or comes from, row i modulo the size of the split.
        """
        from deepstate.datasets.rows import concat
        from deepstate.datasets.store import StoredRows

        folders = [self.base.splits, *([self.base.variants] if variants else [])]
        return concat([StoredRows(folder / name).load() for folder in folders])

    def require(self, boundary: str, report: "Report") -> None:
        """Store a validation's results, and stop if it failed."""
        write_json(self.where.validation(boundary), report.to_json())
        report.raise_if_failed()

    def scratch(self, stage: str, key: object) -> Path:
        """A folder that outlives a crash, and is found again as long as `key` is the same."""
        home = self.workspace.local / "scratch" / stage
        folder = home / history.seal([key, provenance.environment()])[:16]
        for other in set(home.glob("*")) - {folder}:
            shutil.rmtree(other)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def settings_for(where: Base | Round) -> Settings:
    return read_settings(where.params if isinstance(where, Round) else where.root / PARAMS)


def run_stage(
    workspace: WorkspaceFolder, where: Base | Round, stage: Stage, run_shards: Runner = one_by_one
) -> None:
    """Clear the stage's outputs and make them anew. Both `dvc repro` and the flow come here."""
    for path in stage.outputs:
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    module, _, name = stage.function.partition(":")
    function = getattr(import_module(f"deepstate.stages.{module}"), name)
    started, clock = history.now(), time.perf_counter()
    function(Job(workspace, where, settings_for(where), run_shards))  # type: ignore[type-var]
    provenance.note_stage(where, stage.name, started, time.perf_counter() - clock)
