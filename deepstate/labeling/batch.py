"""The rows of one round, as labelers see them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepstate.datasets.rows import Rows
    from deepstate.labeling.pictures import Painter, Surroundings

# In a batch's folder: the hash of each file as we wrote it.
WRITTEN = ".written.json"


@dataclass(frozen=True)
class Batch:
    """`rows` are in the order to show, which must not give away the random sample.

    `name` names the handoff's folder and files, and belongs to these rows for ever. Of the rows,
    only the id and the content reach labelers. `guesses` holds the model's class for each row.
    `surroundings` gives the context of those that are windows of a recording.
    """

    name: str
    round: int
    rows: "Rows"
    classes: Sequence[str]
    guesses: Sequence[str] | None = None
    surroundings: "Surroundings | None" = None
    _columns: dict[str, list[Any]] = field(default_factory=dict, init=False, compare=False)

    @property
    def ids(self) -> list[str]:
        return [str(row) for row in self.rows.table["id"]]

    def column(self, name: str) -> list[Any]:
        """As a list, whose items are quick to reach. Empty if the rows have no such column."""
        if name not in self._columns:
            table = self.rows.table
            self._columns[name] = table[name].tolist() if name in table else []
        return self._columns[name]

    @cached_property
    def painter(self) -> "Painter":
        from deepstate.labeling.pictures import Painter

        return Painter(self.rows, self.surroundings)
