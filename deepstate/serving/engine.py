"""An ONNX export in memory, which classifies rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deepstate.datasets.masking import mask_texts
from deepstate.errors import InputError
from deepstate.models import confidence
from deepstate.models.confidence import Array
from deepstate.models.errors import gist
from deepstate.models.exports import read_export
from deepstate.models.onnx import serving
from deepstate.serving.about import ABOUT, About
from deepstate.serving.rows import Form, RefusalError, Row

Prediction = dict[str, Any]

# The rows that run at once, and their count times the longest, in characters or steps.
_BATCH_ROWS, _BATCH_LENGTH = 256, 32_000


class Engine:
    """It runs DeepState's own code on the export's files.

    `code` is the folder that the user's own preprocessing may be imported from, if any is trusted.
    """

    def __init__(self, folder: Path, code: Path | None) -> None:
        export = read_export(folder)
        if export is None or not (folder / "model.onnx").is_file():
            raise InputError(
                f"{folder} holds no model in ONNX. Make one with `deepstate export --format onnx`."
            )
        self.classes, self._recipe = export.classes, export.recipe
        self.multi_label: confidence.MultiLabelHead | None = export.recipe.get("multi_label")
        self._feeding = json.loads((folder / "preprocessing.json").read_bytes())["onnx"]
        self._mask, unmasked = export.mask, replace(export, mask=(), folder=code or folder)
        self._preprocess = unmasked.preprocessing(trust=code is not None)
        try:
            self._session = serving.open_session(folder)
            self._stored = confidence.load(folder)
        except Exception as error:
            raise InputError(f"The model in {folder} cannot be loaded ({gist(error)}).") from error
        about = About.find(folder / ABOUT)
        self.number = about.model if about else None
        self.form = about.rows if about else self._form_in_graph()

    @property
    def cuts_rows(self) -> bool:
        """Whether the model reads only so many steps of a row."""
        return bool(self._recipe.get("steps")) or self.form.kind == "image"

    @property
    def rows_are_independent(self) -> bool:
        """Whether a row's answer is the same whichever rows are padded along with it."""
        padding_matters = self._recipe["kind"] == "function" or self._recipe.get("reads_padding")
        return self.cuts_rows or not padding_matters

    def classify(self, rows: Sequence[Row]) -> list[Prediction]:
        if self._mask:
            rows = mask_texts(map(str, rows), self._mask)
        found = self.predict(rows)
        return confidence.predictions(self._stored, self.classes, self.multi_label, rows, found)

    def predict(self, rows: Sequence[Row]) -> Array:
        """(rows, classes) probabilities. Texts are masked already."""
        found = np.zeros((len(rows), len(self.classes)))
        for batch in self._batches(rows):
            try:
                probabilities = self._probabilities([rows[number] for number in batch])
            except Exception as error:
                raise RefusalError(422, f"The model fails on the rows ({gist(error)}).") from error
            found[batch] = probabilities[:, : len(self.classes)]
        if not np.isfinite(found).all():
            number = np.isfinite(found).all(axis=1).argmin()
            raise RefusalError(422, f"Row {number}: its values are too large for the model.")
        return found

    def _batches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        """Rows of like length, so that little is padding and memory has a bound."""
        if len(rows) and not self.rows_are_independent:
            yield list(range(len(rows)))
            return
        batch: list[int] = []
        for number in sorted(range(len(rows)), key=lambda n: len(rows[n])):
            length = min(len(rows[number]), self._recipe.get("steps") or _BATCH_LENGTH)
            if batch and (len(batch) == _BATCH_ROWS or len(batch) * length >= _BATCH_LENGTH):
                yield batch
                batch = []
            batch.append(number)
        if batch:
            yield batch

    def _probabilities(self, rows: list[Any]) -> Array:
        run = partial(serving.run, self._session, self._feeding, count=len(rows))
        if self.form.kind != "series":
            given = rows if self.form.kind == "text" else np.stack(rows)
            return np.asarray(run(self._preprocess(given, None)))
        lengths = [len(row) for row in rows]
        values = np.zeros((len(rows), max(lengths), rows[0].shape[1]), np.float32)
        for target, row in zip(values, rows, strict=True):
            target[: len(row)] = row
        return np.asarray(run(self._preprocess(values, lengths)))

    def _form_in_graph(self) -> Form:
        """For an export that does not say what its rows are."""
        kind, shape = self._recipe["kind"], self._feeding["inputs"][0]["shape"]
        if kind in ("text", "strings"):
            return Form("text")
        if kind == "function" or None in shape[kind == "series" :]:
            raise InputError("The export does not say what its rows are. Export the model again.")
        is_bytes = kind == "image" and self._recipe["scale"] is None
        return Form(kind, tuple(shape), "uint8" if is_bytes else "float32")
