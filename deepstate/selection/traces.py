"""What a model did on each row, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

PER_ROW = ("probabilities", "lengths", "states")
PER_STEP = ("labels", "confidences", "support", "movement")
ARRAYS = (*PER_ROW, *PER_STEP, "tokens")


@dataclass(frozen=True)
class Traces:
    """Each step's prediction, reduced to a few numbers.

    A row's real steps come first, whatever side it was padded on, and the last of them is the
    model's own output. Behind them, `labels` holds -1 and the other arrays 0.

    Attributes:
        probabilities: (rows, classes), the model's own output.
        lengths: (rows,), the count of real steps, at least 1.
        states: (rows, width), what the head read at the last step.
        labels: (rows, steps), each step's most probable class.
        confidences: (rows, steps), that class's probability.
        support: (rows, steps), the probability of the row's final label.
        movement: (rows, steps), total variation distance from the step before; 0 at the first.
        tokens: (rows, ids), the token ids that a text model read, padding included. For other
            models it has no columns.
        device: where the model ran, such as "cpu" or "gpu:0".
    """

    probabilities: NDArray[np.float32]
    lengths: NDArray[np.int32]
    states: NDArray[np.float32]
    labels: NDArray[np.int32]
    confidences: NDArray[np.float32]
    support: NDArray[np.float32]
    movement: NDArray[np.float32]
    tokens: NDArray[np.int32]
    device: str = "cpu"

    def __len__(self) -> int:
        return len(self.probabilities)

    def take(self, rows: ArrayLike | slice) -> "Traces":
        """The traces at these positions, or where this mask is true."""
        index = rows if isinstance(rows, slice) else np.asarray(rows)
        return replace(self, **{name: getattr(self, name)[index] for name in ARRAYS})


def halved(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """One array of traces, in half precision where that is enough: for features and distances."""
    if name not in ("states", "support", "movement"):
        return array
    limit = np.finfo(np.float16).max
    return array.clip(-limit, limit).astype(np.float16)


def blank_traces(rows: int) -> Traces:
    """Rows with no classes and no steps, for a strategy that reads neither."""
    nothing = np.zeros((rows, 0), np.float32)
    fields: dict[str, Any] = dict.fromkeys(ARRAYS, nothing) | {"lengths": np.zeros(rows, np.int32)}
    return Traces(**fields)


def concat_traces(parts: Sequence[Traces]) -> Traces:
    """Join one or more sets of traces, padding them to the longest."""
    if len(parts) == 1:
        return parts[0]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in PER_ROW
    }
    for name in (*PER_STEP, "tokens"):
        fill = -1 if name == "labels" else 0
        arrays = [getattr(part, name) for part in parts]
        steps = max(array.shape[1] for array in arrays)
        joined[name] = np.concatenate(
            [np.pad(a, ((0, 0), (0, steps - a.shape[1])), constant_values=fill) for a in arrays]
        )
    return replace(parts[0], **joined)
