"""The current model on any rows: `deepstate predict` and `deepstate evaluate`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from deepstate._files import atomic
from deepstate.api.base import WorkspaceBase
from deepstate.api.settings import merge
from deepstate.errors import InputError
from deepstate.workspace import params

if TYPE_CHECKING:
    import pandas as pd

    from deepstate.stages.predicting import Predictor

_TEXTS = ("id", "label", "recording")
_HEADERS = (b"id,label,confidence", b"id,label,confidence,recording,start,end")


class PredictingMethods(WorkspaceBase):
    """`rows` is whatever `create` takes. `model` names another model than the current one, and
    `settings` changes `data.*` for rows that are laid out unlike the workspace's own."""

    def predict(
        self, rows: Any, *, model: int | None = None, settings: Mapping[str, Any] | None = None
    ) -> "pd.DataFrame":
        """The `id`, `label` and `confidence` of each row, in order, under the rows' own index."""
        import pandas as pd

        with self._predictor(rows, model, settings) as predictor:
            table = pd.concat(predictor.predictions())
        if isinstance(rows, str | os.PathLike):
            return table.reset_index(drop=True)
        is_indexed = isinstance(rows, pd.DataFrame | pd.Series)
        return table.set_axis(rows.index[table.index]) if is_indexed else table

    def write_predictions(
        self,
        rows: Any,
        out: str | Path | TextIO,
        *,
        model: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> int:
        """Write `predict` as CSV, a shard at a time. Returns the count of rows."""
        from deepstate.labeling.cells import id_as_text

        count, header = 0, True
        with _opened(out) as stream, self._predictor(rows, model, settings) as predictor:
            for table in predictor.predictions():
                texts = {name: table[name].map(id_as_text) for name in _TEXTS if name in table}
                cells = table.assign(confidence=table["confidence"].round(6), **texts)
                cells.to_csv(stream, header=header, index=False, lineterminator="\n")
                count, header = count + len(table), False
        return count

    def evaluate(
        self, rows: Any, *, model: int | None = None, settings: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """`accuracy`, `macro_f1` and `per_class` on labeled rows, as `evaluate --json` gives."""
        with self._predictor(rows, model, settings) as predictor:
            return predictor.evaluation()

    @contextmanager
    def _predictor(
        self, rows: Any, model: int | None, settings: Mapping[str, Any] | None
    ) -> "Iterator[Predictor]":
        from deepstate.api.frames import as_file, existing
        from deepstate.stages.predicting import Predictor
        from deepstate.workspace import history

        workspace = self._folder()
        number = history.current_model(workspace) if model is None else model
        history.check_model(workspace, number)
        # `labels_path` goes with the first labeled file only.
        values = merge(workspace.settings.model_dump(mode="json"), {"data.labels_path": None})
        own = params.parse_settings(merge(values, settings or {}), "the options")
        data = own.data
        if data.labels_path:
            data = data.model_copy(update={"labels_path": str(existing(data.labels_path))})
        with as_file(rows, data) as (path, data), workspace.entered():
            yield Predictor(workspace, number, path, own.model_copy(update={"data": data}))


@contextmanager
def _opened(out: str | Path | TextIO) -> Iterator[TextIO]:
    """A file appears whole or not at all, and replaces nothing but earlier predictions."""
    if not isinstance(out, str | os.PathLike):
        yield out
        return
    path = Path(out).expanduser().resolve()
    if path.suffix.lower() != ".csv":
        raise InputError(f"Predictions are written as CSV. Name the file {path.stem}.csv.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as old:
            if old.readline(200).strip() not in _HEADERS:
                raise InputError(f"{path} holds something other than predictions. Name another.")
    with ExitStack() as stack:
        temporary = stack.enter_context(atomic(path))
        yield stack.enter_context(temporary.open("w", encoding="utf-8", newline=""))
