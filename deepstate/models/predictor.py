"""A model of any framework on bare arrays, with no preprocessing and no class names."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from deepstate.models.inputs import Inputs
from deepstate.selection.traces import Traces


@dataclass(frozen=True)
class Expectations:
    """What a model shows of the inputs that it wants.

    Attributes:
        inputs: the count of arrays that must be given.
        strings: whether it reads the texts themselves.
        shape: one row's, with None for an axis of any size.
        vocabulary_size: the rows of its largest embedding, if it has one.
        padding_id: the token that pads a short row.
        masked: whether it passes over padding.
        mask_value: the number that fills a padded step of a series.
        scales_itself: whether it normalizes its inputs.
    """

    inputs: int = 1
    strings: bool = False
    shape: tuple[int | None, ...] = (None,)
    vocabulary_size: int | None = None
    padding_id: int = 0
    masked: bool = False
    mask_value: float = 0.0
    scales_itself: bool = False


class Predictor(Protocol):
    """`inputs` are as the user gives them, or as `prepare` returned them."""

    def prepare(self, inputs: Any) -> Inputs:
        """The inputs, matched to the model's own."""

    def predict(
        self, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
    ) -> NDArray[np.float32]:
        """(rows, classes) probabilities."""

    def trace(self, inputs: Any, *, batch_size: int | None = None, device: str = "auto") -> Traces:
        """Each step's prediction. Raises `UntraceableError` if the model has no steps."""

    def single_step_traces(self, inputs: Any, *, device: str = "auto") -> Traces:
        """The final output as each row's only step."""

    def hidden_states(
        self, inputs: Any, *, device: str = "auto"
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        """Batch by batch, states (rows, steps, units) with real steps first, and lengths."""
