"""More texts for the teacher to teach by: the start of one text, joined to the end of another.

From a small pool, a model learns the teacher's answers by heart and not its reasons.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.curation.data import Data
from deepstate.curation.features.space import unit_length
from deepstate.curation.training import held_out_rows, sharpened
from deepstate.curation.view import TeacherView, part_beside
from deepstate.datasets.content import content_keys, make_rows
from deepstate.datasets.rows import concat
from deepstate.models.training import TrainingSet

# Spliced texts fill traffic's rows up to this count, with at most so many for each real one.
_ENOUGH_ROWS, _MOST_A_ROW = 4000, 8
_LEAST_OF_START = 0.3


def with_splices(
    given: TrainingSet, data: Data, view: TeacherView, rng: np.random.Generator
) -> TrainingSet:
    """They are made anew for each training, and stored nowhere."""
    table = given.rows.table
    is_traffic, is_first = table["role"].isin(["pool", "guess"]), table["role"] == "training"
    real = int(is_traffic.sum())
    count = min(_ENOUGH_ROWS - real, _MOST_A_ROW * real)
    if given.rows.kind != "text" or view.guess is None or count <= 0:
        return given
    of_first = min(real / max(is_first.sum(), 1), 1) * view.teacher.freshness(1)
    chances = (is_traffic + of_first * is_first).to_numpy(float)
    pairs = rng.choice(table["text"].to_numpy(object), (count, 2), p=chances / chances.sum())
    rows = make_rows("text", _spliced(pairs, rng.uniform(_LEAST_OF_START, 1, pairs.shape)))
    rows = rows.take(~content_keys(rows.table).isin(content_keys(held_out_rows(data, view).table)))
    if not len(rows):
        return given
    part = part_beside(view, rows, data)
    targets, vectors = view.guess(part)[1], given.vectors
    if not data.task.separator:
        targets = sharpened(targets, view.class_weights)
    if vectors is not None:
        vectors = np.vstack([vectors, unit_length(part.features.points)])
    weights = np.full(len(rows), given.weights.sum() / (real + count))
    return replace(
        given,
        # As variants, they add nothing to a vocabulary.
        rows=concat([given.rows, rows.assign(parent="")]),
        targets=np.vstack([given.targets, targets], dtype=given.targets.dtype),
        weights=np.append(given.weights, weights).astype(np.float32),
        vectors=vectors,
        spliced=len(rows),
    )


def _spliced(pairs: NDArray[Any], shares: NDArray[Any]) -> list[str]:
    def cut(text: str, share: float) -> int:
        """Between two words, unless the script has no spaces."""
        place = max(int(share * len(text)), 1)
        return f"{text} ".find(" ", place) if " " in text or text.isascii() else place

    return [
        one[: cut(one, start)] + other[cut(other, end) :]
        for (one, other), (start, end) in zip(pairs, shares, strict=True)
    ]
