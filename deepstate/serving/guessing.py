"""A workspace's model on stored rows, by the quickest way that it has."""

from pathlib import Path

from deepstate.datasets.rows import Rows
from deepstate.models import confidence
from deepstate.models.confidence import Answers, Array, decide
from deepstate.serving.about import ABOUT, About
from deepstate.serving.engine import Engine
from deepstate.serving.rows import Row
from deepstate.workspace.labeled.curated import Curated


class Guesser:
    """It runs the copy in `folder`. The framework loads only for a GPU, or if there is no graph."""

    def __init__(self, curated: Curated, number: int, folder: Path) -> None:
        self._device = curated.workspace.settings.device
        converted = About.read(folder / ABOUT).failure is None and self._device != "gpu"
        root = curated.workspace.root
        self._model = Engine(folder, root) if converted else curated.model(number)
        self.classes, self.cut = self._model.classes, confidence.load(folder)

    def guess(self, rows: Rows) -> tuple[Array, Answers]:
        """Each row's likeliest class, and the model's answers."""
        model = self._model
        if isinstance(model, Engine):
            probabilities = model.predict(listed(rows))
        else:
            probabilities = model.predict(rows, device=self._device)
        return probabilities.argmax(axis=1), decide(probabilities, self.classes, model.multi_label)


def listed(rows: Rows) -> list[Row]:
    """Texts, images, or series without their padding."""
    if rows.values is None:
        return list(rows.table["text"])
    if rows.kind == "image":
        return list(rows.values)
    return [row[:length] for row, length in zip(rows.values, rows.table["length"], strict=True)]
