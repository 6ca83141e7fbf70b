"""`deepstate compare`: what other strategies would have done."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from deepstate.api import frames
from deepstate.api.backtesting import Comparison as Comparison
from deepstate.api.backtesting import count_errors
from deepstate.api.select_files import open_with_labels
from deepstate.api.settings import from_flags
from deepstate.benchmark.field import comparison
from deepstate.datasets.rows import concat
from deepstate.errors import InputError
from deepstate.selection.options import check_budget
from deepstate.stages.enabling import encoder_at_hand
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.intake import pool_on_disk
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.settings import Settings


def compare(
    workspace: WorkspaceFolder, given: Mapping[str, Any], asked: Comparison
) -> dict[str, Any]:
    """`given` has the `pool`, the `truth` and the `future`, each as rows or None."""
    settings = workspace.settings
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(frames.as_file(rows, settings.data))[0]
            for name, rows in given.items()
            if rows is not None
        }
        stack.enter_context(workspace.entered())
        if files:
            return _play_rounds(settings, files, asked)
        history.check_model(workspace, history.current_model(workspace))
        curated = Curated(workspace)
        rows = concat([curated.split(name) for name in ("validation", "test")])
        return count_errors(curated.model(), rows.take(~rows.table["digest"].duplicated()), asked)


def compare_files(
    values: dict[str, Any], labeled: Path | None, files: Mapping[str, Path], asked: Comparison
) -> dict[str, Any]:
    """With no workspace. `values` are the settings that the flags amount to."""
    settings = from_flags(values, labeled)
    if files:
        return _play_rounds(settings, files, asked)
    assert labeled
    return count_errors(*open_with_labels(settings.model, settings.data, labeled), asked)


def _play_rounds(
    settings: Settings, files: Mapping[str, Path], asked: Comparison
) -> dict[str, Any]:
    """`files` has the `truth`, the `future` and, unless the settings name it, the `pool`."""
    seeds = asked.repeats or 3
    if missing := sorted({"truth", "future"} - set(files)):
        raise InputError(f"Playing rounds needs --{' and --'.join(missing)} too.")
    if asked.rounds < 1 or seeds < 1:
        raise InputError("Give at least one round and one repeat.")
    strategies = list(dict.fromkeys(asked.strategies or comparison.DEFAULT))
    if asked.budget:
        select = settings.select.model_copy(update={"budget": check_budget(asked.budget)})
        settings = settings.model_copy(update={"select": select})
    if asked.seed is not None:
        settings = settings.model_copy(update={"seed": asked.seed})
    labeled = Path(settings.labeled.path).expanduser() if settings.labeled.path else None
    with ExitStack() as stack:
        pool = files.get("pool") or stack.enter_context(pool_on_disk(Path(), settings))[0]
        scenario = comparison.read_scenario(
            labeled, pool, files["truth"], files["future"], settings
        )
    with TemporaryDirectory() as scratch:
        encoder = encoder_at_hand(settings.teacher, scenario.pool, Path(scratch))
        result = comparison.compare_rounds(
            scenario,
            settings,
            strategies,
            rounds=asked.rounds,
            seeds=seeds,
            encoder=encoder,
            out=asked.out,
        )
    return result | {"sentence_encoder": encoder is not None}
