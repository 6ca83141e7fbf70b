"""What everything outside a framework's own package sees of a model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows
from deepstate.models.options import TrainOptions
from deepstate.models.training import History, TrainingSet
from deepstate.selection.traces import Traces


class Model(Protocol):
    """A classifier with its preprocessing and class names. No method changes it."""

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the output."""

    def predict(self, rows: Rows, *, device: str = "auto") -> NDArray[np.float32]:
        """(rows, classes) probabilities."""

    def trace(self, rows: Rows, *, device: str = "auto") -> Traces:
        """Each step's prediction. Raises `UntraceableError` if the model has no steps."""

    def single_step_traces(self, rows: Rows, *, device: str = "auto") -> Traces:
        """What stands in for `trace` when that raises `UntraceableError`."""

    def hidden_states(
        self, rows: Rows, *, device: str = "auto"
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        """Batch by batch, states (rows, steps, units) with real steps first, and lengths."""

    def unknown_words(self, rows: Rows) -> float | None:
        """The share of these rows' words that the model lacks; None if that cannot be told."""

    def trained(
        self, training_set: TrainingSet, options: TrainOptions, *, seed: int, device: str = "auto"
    ) -> tuple["Model", History]:
        """A new model with `training_set.classes`. Raises `Diverged` if the loss is not finite."""

    def renamed(self, names: Mapping[str, str]) -> "Model":
        """A new model with these classes renamed. Classes that come to share a name are merged,
        at the place of the first."""

    def save(self, folder: Path) -> None:
        """Write what `opening.load_classifier` reads. The same weights give the same bytes."""
