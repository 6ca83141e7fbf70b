"""What a framework must offer for its models to be traced."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from deepstate.models.inputs import Array
from deepstate.models.recurrent.network import Cell, Dense

# The model's inputs by name, each with its rows on the first axis.
Batch = dict[str, Array]


class Result(NamedTuple):
    """A recurrent layer's input and what it gives.

    Attributes:
        x: (steps, rows, features).
        y: (steps, rows, directions, units).
        h, c: (directions, rows, units), the last output and, for an LSTM, the last cell state.
    """

    x: Array
    y: Array
    h: Array
    c: Array | None


@dataclass(frozen=True)
class Recurrence:
    """One recurrent layer on one batch. `lengths` is set if the layer stops at each row's end."""

    cells: list[Cell]
    result: Result
    lengths: Array | None
    first_h: Array | None
    first_c: Array | None


@dataclass(frozen=True)
class Run:
    """`scores` is (rows, outputs). `features` is (rows, width), what the head read, if known."""

    scores: Array
    features: Array | None
    recurrences: list[Recurrence]


class Engine(Protocol):
    """A model that is set up for inputs of one form, on one device.

    Attributes:
        rows: the one batch size that it takes, if it takes no other.
        squashed: whether it ends in a sigmoid; None where that cannot be seen.
        loops: whether it steps through time by other means than a recurrent layer.
    """

    device: str
    rows: int | None
    squashed: bool | None
    loops: bool

    def scores(self, batch: Batch) -> Array:
        """(rows, outputs), from the model as it is."""

    def run(self, batch: Batch) -> Run:
        """The same, with what each recurrent layer did."""

    def rerun(self, batch: Batch, results: dict[int, Result]) -> Array:
        """The scores if the layers with these places in `Run.recurrences` gave these results."""

    def weights(self, batch: Batch) -> tuple[Array | None, list[Dense]]:
        """The embedding before the recurrent layers, and the linear maps behind them."""
