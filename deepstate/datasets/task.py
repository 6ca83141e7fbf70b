"""What a label is: one class, or any number of them.

Either way it is one string, so the ledger, the tables and lineage store and compare both alike.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

from deepstate.datasets.classes import label_key, labels_in
from deepstate.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray

NO_CLASS = "none"


@dataclass(frozen=True)
class Task:
    """A row has one class, and its label is the name of that class."""

    separator: str | None = None

    def names_in(self, cell: str) -> list[str] | None:
        """What people wrote in a cell, name by name. None if it holds some other structure."""
        return labels_in(cell)

    def label_of(self, classes: Iterable[str]) -> str:
        (name,) = classes
        return name

    def classes_of(self, label: str) -> list[str]:
        return [label]

    def check_class(self, name: str) -> None:
        """Refuse a name that could not be read back from a label."""

    def majority(self, labels: Sequence[str], voters: int) -> str | None:
        """What more than half of the voters say, of whom some may have given no label."""
        return next((label for label, n in Counter(labels).items() if 2 * n > voters), None)

    def strata(self, labels: "pd.Series[str]") -> "pd.Series[str]":
        """For each label, the class by which its row is dealt out to the splits."""
        return labels

    def counts(self, labels: Iterable[str]) -> Counter[str]:
        """How many of these labels have each class."""
        counts: Counter[str] = Counter()
        for label, rows in Counter(labels).items():
            counts.update(dict.fromkeys(self.classes_of(label), rows))
        return counts

    def marks(self, labels: Iterable[str], classes: Sequence[str]) -> "NDArray[np.bool_]":
        """(rows, classes), true where the row has the class."""
        import numpy as np  # The ledger comes here, and stays quick to open.

        distinct, rows = np.unique(np.array(list(labels), object), return_inverse=True)
        places = {name: place for place, name in enumerate(classes)}
        marks = np.zeros((len(distinct), len(classes)), bool)
        for line, label in zip(marks, distinct, strict=True):
            line[[places[name] for name in self.classes_of(label) if name in places]] = True
        return np.asarray(marks[rows])

    def has_only(self, labels: "pd.Series[str]", classes: Iterable[str]) -> "pd.Series[bool]":
        """For each label, whether all that it names is among these classes."""
        known = set(classes)
        return labels.isin([x for x in labels.dropna().unique() if known >= {*self.classes_of(x)}])

    def renamed(self, label: str, names: Mapping[str, str]) -> str:
        return self.label_of(names.get(name, name) for name in self.classes_of(label))

    def relabeled(self, labels: "pd.Series[str]", names: Mapping[str, str]) -> "pd.Series[str]":
        """Each label under the new names of its classes. A missing one stays missing."""
        if not names:
            return labels
        return labels.map({x: self.renamed(x, names) for x in labels.dropna().unique()}).astype(
            "str"
        )


@dataclass(frozen=True)
class MultiLabel(Task):
    """A row has any number of classes. Its label is their names, sorted and joined, or "none"."""

    separator: str = "|"

    def names_in(self, cell: str) -> list[str] | None:
        if (listed := labels_in(cell)) is None:
            return None
        names = (name.strip() for item in listed for name in item.split(self.separator))
        return [NO_CLASS if label_key(name) == NO_CLASS else name for name in names if name]

    def label_of(self, classes: Iterable[str]) -> str:
        return self.separator.join(sorted(set(classes))) or NO_CLASS

    def classes_of(self, label: str) -> list[str]:
        return [] if label == NO_CLASS else label.split(self.separator)

    def check_class(self, name: str) -> None:
        if self.names_in(name) != [name] or name == NO_CLASS:
            raise InputError(
                f'With data.multi_label, "{name}" cannot name a class: "{self.separator}" joins '
                f'classes (data.label_separator), and "{NO_CLASS}" stands for no class.'
            )

    def majority(self, labels: Sequence[str], voters: int) -> str | None:
        """Class by class. One that has no majority either way leaves the row unsettled."""
        counts = self.counts(labels)
        leads = [max(count, len(labels) - count) for count in (0, *counts.values())]
        if 2 * min(leads) <= voters:
            return None
        return self.label_of(name for name, count in counts.items() if 2 * count > voters)

    def strata(self, labels: "pd.Series[str]") -> "pd.Series[str]":
        """The rarest of its classes. Most combinations occur once, and would all go to training."""
        counts = self.counts(labels)
        return labels.map(lambda x: min(self.classes_of(x), key=counts.__getitem__, default=x))

    def labels_from(self, marks: "NDArray[Any]", classes: Sequence[str]) -> list[str]:
        """The reverse of `marks`."""
        return [self.label_of(compress(classes, line)) for line in marks]


ONE_CLASS = Task()


def task_of(separator: str | None) -> Task:
    """As files store it: by the mark that joins its classes, if it joins any."""
    return ONE_CLASS if separator is None else MultiLabel(separator)
