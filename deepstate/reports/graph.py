"""The lineage graph's content: one line a round, from its files to its model."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from deepstate.datasets.store import StoredRows
from deepstate.errors import some
from deepstate.labeling.resolve import Resolution
from deepstate.reports.lineage import counted
from deepstate.workspace.audit.lineage import own_training, settings_of
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.history import rollbacks
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Cutoff, RoundRecord, Sources, Training


@dataclass(frozen=True)
class Line:
    """`data` and `labels` are a box's title and its second line. With no model, no `state`."""

    number: int
    data: tuple[str, str]
    labels: tuple[str, str]
    state: str | None
    parent: int | None = None
    inherits: bool = False


def graph_lines(workspace: WorkspaceFolder, resolution: Resolution) -> list[Line]:
    base, settings = workspace.base, settings_of(workspace.base)
    train, held = (len(StoredRows(base.splits / name)) for name in ("train", "test"))
    made = "first model" if settings.labeled.path else "untrained"
    first = Line(
        0,
        (counted(len(StoredRows(base.labeled)), "labeled row"), _name(settings.labeled.path or "")),
        (counted(train, "training row"), f"{held:,} held out for test"),
        "imported" if settings.model.path else made,
    )
    rounds = [r for r in workspace.rounds() if r.closed or current_batch(r)]
    served = {RoundRecord.read(r.record).current_model for r in rounds if r.closed}
    served |= {switch.to for switch in rollbacks(workspace)}
    return [first, *(_line(workspace, round_, resolution, served) for round_ in rounds)]


def _line(
    workspace: WorkspaceFolder, round_: RoundFolder, resolution: Resolution, served: set[int]
) -> Line:
    files = [_name(name) for name in Sources.read(round_.sources).files]
    data = (counted(len(StoredRows(round_.pool)), "new pool row"), some(files, 2) or "no new files")
    if not round_.closed or round_.measures:
        progress = resolution.progress(current_batch(round_) or "")
        why = "to measure the model" if round_.measures else "no model has seen them yet"
        labels = (f"{progress.labeled:,} of {progress.total:,} rows labeled", why)
        return Line(round_.number, data, labels, None)
    labeled, guessed, people = own_training(workspace, round_)
    title = counted(labeled, "label")
    if guessed:
        title += f", {guessed:,} {'guess' if guessed == 1 else 'guesses'}"
    labels = (title, f"labeled by {some(people, 2)}" if people else "")
    state = "was in use" if round_.number in served else "never used"
    if Training.read(round_.training).failure:
        state = "not trained"
    inherits = settings_of(round_).train.mode == "fine_tune"
    return Line(round_.number, data, labels, state, Cutoff.read(round_.cutoff).model, inherits)


def _name(path: str) -> str:
    return PurePosixPath(path).name
