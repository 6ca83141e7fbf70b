"""Handing a batch to people, and collecting what they answered elsewhere.

Files and the built-in page always work. The `label_studio` channel comes on top of them.
"""

from collections.abc import Sequence
from pathlib import Path

from deepstate._files import PARTIAL_SUFFIX, file_hash, read_json
from deepstate.labeling.batch import WRITTEN as WRITTEN
from deepstate.labeling.batch import Batch
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.resolve import resolve


def handoff_path(folder: Path, batch_name: str) -> Path:
    """The CSV to fill in. The workbook and the pictures lie beside it."""
    return folder / batch_name / f"{batch_name}.csv"


def hand_off(batch: Batch, folder: Path, ledger: Ledger, options: LabelingOptions) -> Path:
    """Record the batch as asked and hand it out. Calling it again does only what is missing.

    A row that has its answers already is asked for a second opinion.
    """
    from deepstate.labeling.sheets import write_sheets

    # First, so that no file can exist whose answers the ledger would refuse.
    known = resolve(ledger.entries(), options)
    answered = [r for r in batch.ids if known.standing(r) and known.outcome(r).state != "pending"]
    digests = dict(zip(batch.ids, batch.column("digest"), strict=True))
    ledger.ask(batch.round, batch.name, batch.ids, answered, digests)
    known.catch_up(ledger.entries())
    path = handoff_path(folder, batch.name)
    write_sheets(batch, path, known, show_guess=options.show_guess)
    if options.channel == "label_studio":
        from deepstate.labeling.studio.channel import push

        push(batch, ledger, options)
    return path


def collect(
    ledger: Ledger,
    folder: Path,
    options: LabelingOptions,
    classes: Sequence[str],
    *,
    every_batch: bool = False,
) -> int:
    """Pull answers from Label Studio, if that is the channel. Returns how many were new."""
    if options.channel != "label_studio":
        return 0
    from deepstate.labeling.studio.channel import pull

    return pull(ledger, options, classes, every_batch=every_batch)


def edited_files(batch_name: str, folder: Path) -> list[Path]:
    """The files in a batch's folder that people changed or added, an editor's lock included."""
    record = handoff_path(folder, batch_name).with_name(WRITTEN)
    written = read_json(record)["files"] if record.is_file() else {}
    return [
        path
        for path in sorted(record.parent.glob("*"))
        if path.is_file()
        and path.name not in (WRITTEN, ".DS_Store", "Thumbs.db")
        and path.suffix != PARTIAL_SUFFIX
        and file_hash(path) != written.get(path.name)
    ]


def unimported_files(batch_name: str, folder: Path, ledger: Ledger) -> list[Path]:
    """Those of the edited files that the ledger has not seen as they are now."""
    seen = {entry.body.get("sha256") for entry in ledger.entries()}
    return [path for path in edited_files(batch_name, folder) if file_hash(path) not in seen]


def touched(batch_name: str, folder: Path, ledger: Ledger) -> bool:
    """Whether anyone may have started on the batch."""
    return (
        resolve(ledger.entries()).has_answers(batch_name)
        or ledger.last_push(batch_name) is not None
        or bool(edited_files(batch_name, folder))
    )
