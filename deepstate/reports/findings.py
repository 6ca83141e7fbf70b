"""The slices and new classes of a workspace, as the command and the report show them."""

from dataclasses import dataclass, field, replace
from typing import Any

from deepstate._text import percent
from deepstate.curation.insights.weak_classes import WeakClass
from deepstate.curation.measure import Interval
from deepstate.datasets.rows import Rows
from deepstate.labeling.pictures import Painter
from deepstate.reports.answers import ranged
from deepstate.reports.lineage import counted


@dataclass(frozen=True)
class Group:
    """Pool rows that belong together. `shown` are the first few, with `guess` and `label`.

    In a pool too large to search whole, `size` is an estimate and `ids` are those that were met.
    """

    name: str
    description: str
    size: int
    ids: list[str]
    shown: Rows
    figures: dict[str, Any] = field(default_factory=dict)

    def having(self, **figures: Any) -> "Group":
        return replace(self, figures=self.figures | figures)

    @property
    def summary(self) -> str:
        figures, rows = self.figures, counted(self.size, "row")
        if "error" not in figures:
            return f'{rows}, far from every labeled row; nearest to "{figures["nearest_class"]}".'
        error = Interval(**figures["error"])
        labels = counted(error.labels, "label")
        basis = f"{labels} confirm it"
        if not figures["confirmed"]:
            basis = f"this is an estimate, with {labels if error.labels else 'no label'} behind it"
        return (
            f"It is wrong on about {ranged(error)} of these {rows}, against "
            f"{percent(figures['rest'])} of the rest; {basis}."
        )

    @property
    def examples(self) -> list[dict[str, Any]]:
        table = self.shown.table.filter(["id", "text", "guess", "label"]).astype(object)
        return table.where(table.notna(), None).to_dict("records")  # type: ignore[return-value]

    @property
    def pictures(self) -> list[str]:
        if self.shown.kind == "text":
            return []
        return list(map(Painter(self.shown).data_uri, range(len(self.shown))))

    def to_json(self) -> dict[str, Any]:
        about = {"name": self.name, "description": self.description, "size": self.size}
        rows = {"examples": self.examples, "ids": self.ids}
        return about | self.figures | {"summary": self.summary} | rows


@dataclass(frozen=True)
class Findings:
    """Of `model`, on `searched` of the `rows` that the pool had in `round`."""

    model: int
    round: int
    rows: int
    searched: int
    slices: list[Group]
    new_classes: list[Group]
    classes: list[WeakClass] = field(default_factory=list)

    def sentences(self) -> list[str]:
        """Where the model fails, in short."""
        said = [f"Model {self.model} has no slice of the pool on which it is clearly much worse."]
        for worst in self.slices[:1]:
            said = [
                f"Model {self.model} does worst on {worst.description[0].lower()}"
                f"{worst.description[1:]}.",
                worst.summary,
            ]
        if len(self.slices) > 1:
            said.append(f"It has {counted(len(self.slices) - 1, 'more weak slice')}.")
        if self.classes:
            names = ", ".join(f'"{one.name}"' for one in self.classes[:3])
            said.append(f"Its weakest classes are likely {names}.")
        if self.new_classes:
            said.append(
                f"The pool has {counted(len(self.new_classes), 'cluster')} far from every labeled "
                "row, where a class may be missing."
            )
        return said
