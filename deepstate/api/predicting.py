"""A workspace's model on any rows: `deepstate predict` and `deepstate evaluate`."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from deepstate._files import atomic
from deepstate.api.settings import existing, for_other_rows
from deepstate.datasets.readers.memory import Held, hold, options_for
from deepstate.errors import InputError
from deepstate.labeling.cells import id_as_text
from deepstate.serving.predicting import Predictor
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder

_TEXTS = ("id", "label", "recording")
_HEADER = re.compile(rb"id,label,confidence(,abstain)?(,recording,start,end)?")


@contextmanager
def predictor(
    workspace: WorkspaceFolder, rows: Any, model: int | None, settings: Mapping[str, Any] | None
) -> Iterator[Predictor]:
    number = history.current_model(workspace) if model is None else model
    history.check_model(workspace, number)
    own = for_other_rows(workspace, settings)
    if isinstance(rows, str | os.PathLike):
        source: Path | Held = existing(rows)
    else:
        own = own.model_copy(update={"data": options_for(rows, own.data)})
        source = hold(rows, own.data)
    workspace.settings = own
    with workspace.entered():
        yield Predictor(workspace, number, source)


def as_table(shards: Iterator[pd.DataFrame], rows: Any) -> pd.DataFrame:
    """All the predictions, under the rows' own index."""
    table = pd.concat(shards)
    if isinstance(rows, str | os.PathLike):
        return table.reset_index(drop=True)
    is_indexed = isinstance(rows, pd.DataFrame | pd.Series)
    return table.set_axis(rows.index[table.index]) if is_indexed else table


def write_csv(shards: Iterator[pd.DataFrame], stream: TextIO) -> int:
    count = 0
    for table in shards:
        texts = {name: table[name].map(id_as_text) for name in _TEXTS if name in table}
        cells = table.assign(confidence=table["confidence"].round(6), **texts)
        cells.to_csv(stream, header=not count, index=False, lineterminator="\n")
        count += len(table)
    return count


@contextmanager
def opened(out: str | Path | TextIO) -> Iterator[TextIO]:
    """A file appears whole or not at all, and replaces nothing but earlier predictions."""
    if not isinstance(out, str | os.PathLike):
        yield out
        return
    path = Path(out).expanduser().resolve()
    if path.suffix.lower() != ".csv":
        raise InputError(f"Predictions are written as CSV. Name the file {path.stem}.csv.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as old:
            if not _HEADER.fullmatch(old.readline(200).strip()):
                raise InputError(f"{path} holds something other than predictions. Name another.")
    with ExitStack() as stack:
        temporary = stack.enter_context(atomic(path))
        yield stack.enter_context(temporary.open("w", encoding="utf-8", newline=""))
