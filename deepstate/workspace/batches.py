"""The batches that rounds have handed out."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from deepstate._files import read_json
from deepstate.labeling.batch import Batch
from deepstate.labeling.channels import touched
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Base, RoundFolder
from deepstate.workspace.records import Handoff, Provenance
from deepstate.workspace.stamps import source_hash

if TYPE_CHECKING:
    from deepstate.datasets.rows import Rows
    from deepstate.labeling.pictures import Surroundings


def current_batch(round_: RoundFolder) -> str | None:
    """The name of the batch that the round has out."""
    handoff = Handoff.find(round_.handoff)
    return handoff.batch if handoff else None


def picked_rounds(workspace: WorkspaceFolder) -> list[RoundFolder]:
    """A run may be remaking the files of an open round that has no batch out, so it is left out."""
    return [round_ for round_ in workspace.rounds() if round_.closed or current_batch(round_)]


def batch_is_fixed(workspace: WorkspaceFolder, round_: RoundFolder) -> bool:
    """Whether it is too late for new settings to replace the round's batch.

    An upgrade replaces none: people may have the batch's file, and other code would pick others.
    """
    if round_.cutoff.is_file():
        return True
    if current_batch(round_) is None:
        return False
    if Provenance.read(round_.provenance).environment_of("select").source_sha256 != source_hash():
        return True
    names = [n for n, ask in workspace.resolution().batches.items() if ask.round == round_.number]
    return any(touched(name, workspace.handoff, workspace.ledger) for name in names)


def name_batch(workspace: WorkspaceFolder, round_: RoundFolder) -> None:
    """Give the selected rows a name. Other rows never get a name that was used before."""
    ids = set(_rows(round_).table["id"])
    used = {n: a for n, a in workspace.resolution().batches.items() if a.round == round_.number}
    fresh = f"round-{round_.number:04d}" + (f"-{len(used) + 1}" if used else "")
    name = next((name for name, ask in used.items() if set(ask.ids) == ids), fresh)
    Handoff(batch=name).write(round_.handoff)


def matches_selection(workspace: WorkspaceFolder, round_: RoundFolder) -> bool:
    """False when a plain `dvc repro` has picked other rows since the batch went out."""
    ask = workspace.resolution().batches.get(current_batch(round_) or "")
    return ask is None or set(ask.ids) == set(_rows(round_).table["id"])


def withdraw(workspace: WorkspaceFolder, round_: RoundFolder) -> None:
    """Take the batch back. Its files stay, and answers to it are still accepted."""
    if name := current_batch(round_):
        workspace.ledger.withdraw(name)
        Handoff().write(round_.handoff)


def load_batch(round_: RoundFolder, name: str, classes: list[str]) -> Batch:
    channels = tuple(read_json(Base(round_.root).schema)["channels"])
    rows = replace(_rows(round_), channels=channels)
    guesses = rows.table["guess"].tolist()
    return Batch(name, round_.number, rows, classes, guesses, _in_the_pool(round_, rows))


def open_batches(workspace: WorkspaceFolder) -> list[Batch]:
    """Every batch that is out, oldest first. Closed rounds still take late answers."""
    classes = workspace.classes()
    named = ((round_, current_batch(round_)) for round_ in workspace.rounds())
    return [load_batch(round_, name, classes) for round_, name in named if name]


def _in_the_pool(round_: RoundFolder, rows: "Rows") -> "Surroundings":
    """The pool is read once for the whole batch, and only if a window is drawn."""
    from deepstate.datasets.store import StoredRows
    from deepstate.datasets.windows import surroundings
    from deepstate.workspace.catalog import read_parts

    @cache
    def found() -> dict[str, tuple[Any, int]]:
        pools = [StoredRows(round_.root / part.pool) for part in read_parts(round_)]
        return surroundings(rows, (shard for pool in pools for shard in pool))

    return lambda position: found()[rows.table["id"].iloc[position]]


def _rows(round_: RoundFolder) -> "Rows":
    from deepstate.datasets.store import StoredRows

    return StoredRows(round_.batch).load()
