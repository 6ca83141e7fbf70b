"""`deepstate compare`: what other strategies would have done."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from deepstate._progress import progress_unless_logged
from deepstate.api.base import WorkspaceBase
from deepstate.errors import InputError

if TYPE_CHECKING:
    from deepstate.workspace.settings import Settings

log = logging.getLogger(__name__)


class ComparingMethods(WorkspaceBase):
    def compare(
        self,
        *,
        pool: Any = None,
        truth: Any = None,
        future: Any = None,
        rounds: int = 3,
        strategies: Sequence[str] = (),
        budget: float | None = None,
        repeats: int | None = None,
        seed: int | None = None,
        out: str | Path | None = None,
    ) -> dict[str, Any]:
        """Compare strategies, as `compare --json` does. It changes nothing in the workspace.

        With `truth` (ids and labels of the pool) and `future` (labeled rows to score on), whole
        rounds are played from the first labeled file, under the workspace's settings. Each is a
        path or a DataFrame. Without them, it counts the errors that each strategy finds among the
        held-out rows.
        """
        from deepstate.api import backtesting, frames
        from deepstate.datasets.rows import concat
        from deepstate.selection.options import check_budget
        from deepstate.workspace.history import check_model, current_model
        from deepstate.workspace.labeled.curated import Curated

        workspace = self._folder()
        settings, folder = workspace.settings, Path(out).resolve() if out else workspace.root
        with progress_unless_logged(), ExitStack() as stack:
            given = {"pool": pool, "truth": truth, "future": future}
            files = {
                name: stack.enter_context(frames.as_file(rows, settings.data))[0]
                for name, rows in given.items()
                if rows is not None
            }
            stack.enter_context(workspace.entered())
            if files:
                chosen = {"budget": check_budget(budget)} if budget else {}
                select = settings.select.model_copy(update=chosen)
                own = {"select": select, "seed": settings.seed if seed is None else seed}
                settings = settings.model_copy(update=own)
                return compare_files(settings, files, strategies, rounds, repeats or 3, folder)
            check_model(workspace, current_model(workspace))
            curated = Curated(workspace)
            rows = concat([curated.split(name) for name in ("validation", "test")])
            rows = rows.take(~rows.table["digest"].duplicated())
            return backtesting.compare(
                *(curated.model(), rows, strategies, check_budget(budget or 0.1)),
                repeats=repeats or 10,
                seed=seed or 0,
                out=folder,
            )


def compare_files(
    settings: "Settings",
    files: dict[str, Path],
    strategies: Sequence[str],
    rounds: int,
    seeds: int,
    out: Path,
) -> dict[str, Any]:
    """Play whole rounds. `files` has the `truth`, the `future` and, unless set, the `pool`."""
    from deepstate.benchmark.field import comparison
    from deepstate.selection.choose import find_strategy
    from deepstate.stages.enabling import encoder_at_hand

    if missing := sorted({"truth", "future"} - set(files)):
        raise InputError(f"Playing rounds needs --{' and --'.join(missing)} too.")
    if rounds < 1 or seeds < 1:
        raise InputError("Give at least one round and one repeat.")
    strategies = list(dict.fromkeys(strategies or comparison.DEFAULT))
    for strategy in strategies:
        find_strategy(strategy)
    labeled = settings.labeled.path
    scenario = comparison.read_scenario(
        Path(labeled).expanduser() if labeled else None,
        files.get("pool", Path(settings.pool.path).expanduser()),
        *(files["truth"], files["future"], settings),
    )
    with TemporaryDirectory() as scratch:
        encoder = encoder_at_hand(settings.teacher, scenario.pool, Path(scratch))
        result = comparison.compare_rounds(
            scenario, settings, strategies, rounds=rounds, seeds=seeds, encoder=encoder, out=out
        )
    return result | {"sentence_encoder": encoder is not None}
