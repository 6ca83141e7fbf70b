"""A model's guesses on the pool, as a round stores them. Labels join them only when they are read.

So a later correction, a renamed class or a rollback changes the figures with no model at hand.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from deepstate._files import atomic
from deepstate.curation.measure import UNANSWERED, UNKNOWN, Guesses, Mask, Numbers, Sample
from deepstate.curation.people import Labeler
from deepstate.datasets.task import Task
from deepstate.errors import DeepStateError
from deepstate.labeling.entries import GIVEN
from deepstate.labeling.resolve import Resolution
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Position, Record

Array = NDArray[Any]

# In a round's `selection`: each pool row's chance of being drawn, where these differ.
INCLUSION = "inclusion.npy"
# In its `measurement`: the learning curve, and the labels that the picks have saved.
CURVE = "curve.json"
# Also there: how often each labeler is right.
PEOPLE = "people.json"
TRAINED = -1


class People(Record):
    people: list[Labeler]


@dataclass(frozen=True)
class Measurement:
    """Attributes:
    classes: the names behind the class numbers, as they were at the time.
    guesses, risk, inclusion: one entry for each pool row, as `curation.measure` has them.
    asked: the ids of the rows handed out so far, and `places` their numbers in the pool.
    origin: for each of those, `TRAINED` if the model learnt its label; otherwise twice the
        number of its round, plus 1 if it was drawn at random.
    accuracy: for each of those too, the chance that its label is right. Empty counts as 1.
    checked: the ids of validation rows, with their `checked_guesses` and `checked_risk`.
    given: the ids of given labeled rows that recur in traffic, with `given_labels` as names and
        `given_guesses` as numbers.
    counts, weights: for each pool row and then each of those, how often it occurs, and how much
        of recent traffic that is. Empty counts as 1.
    """

    classes: Array
    guesses: Array
    risk: Array
    inclusion: Array
    asked: Array
    places: Array
    origin: Array
    checked: Array
    checked_guesses: Array
    checked_risk: Array
    accuracy: Array = field(default_factory=lambda: np.ones(0))
    given: Array = field(default_factory=lambda: np.empty(0, str))
    given_labels: Array = field(default_factory=lambda: np.empty(0, str))
    given_guesses: Array = field(default_factory=lambda: np.empty(0, int))
    counts: Array = field(default_factory=lambda: np.ones(0))
    weights: Array = field(default_factory=lambda: np.ones(0))

    @property
    def drawn(self) -> Mask:
        return np.asarray((self.origin != TRAINED) & (self.origin % 2 == 1))

    def write(self, folder: Path, model: int) -> None:
        arrays = {one.name: getattr(self, one.name) for one in fields(self)}
        with atomic(_file(folder, model)) as temporary, temporary.open("wb") as stream:
            np.savez_compressed(stream, allow_pickle=False, **arrays)

    @classmethod
    def read(cls, path: Path) -> "Measurement":
        try:
            with np.load(path) as arrays:
                return cls(**arrays)
        except (BadZipFile, EOFError, ValueError) as error:
            raise DeepStateError(
                f"{path} is damaged ({error}). Restore it with `dvc checkout`."
            ) from None


@dataclass(frozen=True)
class Reading:
    """A measurement of `round`'s pool, with today's labels and under today's `classes`.

    In `guesses` and `sample`, the pool's rows are followed by those of `stored.given`. Where
    rows have several classes, each combination that occurs is among the `classes`.
    """

    model: int
    round: RoundFolder
    stored: Measurement
    classes: list[str]
    # Today's number for each of the stored classes.
    numbers: Numbers
    guesses: Guesses
    sample: Sample
    task: Task


def picker_folder(round_: RoundFolder) -> Path:
    """Where a round notes the model that picked its batch."""
    return round_.selection / "measurement"


def readings(workspace: WorkspaceFolder, known: Resolution, model: int) -> Iterator[Reading]:
    """Every measurement of this model, newest first."""
    for round_ in reversed(workspace.rounds()):
        places = [(round_.measurement, round_.cutoff)] if round_.cutoff.is_file() else []
        places += [(picker_folder(round_), round_.opening)] if current_batch(round_) else []
        for folder, position in places:
            if (path := _file(folder, model)).is_file():
                stored, since = Measurement.read(path), Position.read(position).entries
                yield reading_of(workspace, known, model, round_, stored, since)


def reading_of(
    workspace: WorkspaceFolder,
    known: Resolution,
    model: int,
    round_: RoundFolder,
    stored: Measurement,
    since: int,
) -> Reading:
    """`since` is the count of ledger entries when the classes had their stored names."""
    renames, rows = known.renames(since), len(stored.guesses) + len(stored.given)
    task, first, pool = known.task, workspace.first_classes(), len(stored.guesses)
    names = [task.renamed(name, renames) for name in stored.classes.tolist()]
    own = np.append(stored.guesses, stored.given_guesses)
    corrections, keys = known.corrections, [GIVEN + row for row in stored.given.tolist()]
    given = zip(keys, stored.given_labels.tolist(), strict=True)
    answers = [known.outcome(row)[1] for row in stored.asked.tolist()]
    answers += [corrections.get(key, task.renamed(label, renames)) for key, label in given]
    places = [*stored.places, *range(pool, rows)]
    for n, (key, answer) in enumerate(zip([*stored.asked.tolist(), *keys], answers, strict=True)):
        if answer and (unknown := known.unknown(key, first)):
            # On a class that came after the label, the model gets the benefit of the doubt.
            guessed = {*task.classes_of(names[own[places[n]]])} & {*unknown}
            answers[n] = task.label_of([*task.classes_of(answer), *guessed])
    classes = list(dict.fromkeys([*known.classes(first), *names, *filter(None, answers)]))
    number = {name: n for n, name in enumerate(classes)}
    numbers = np.array([number[name] for name in names])
    labels, drawn = np.full(rows, UNKNOWN), np.zeros(rows, bool)
    labels[places] = [number.get(label or "", UNANSWERED) for label in answers]
    drawn[stored.places] = stored.drawn
    after = (0, len(stored.given))
    guesses = Guesses(
        numbers[own],
        np.pad(stored.risk.astype(float), after, "mean"),
    )
    accuracy = np.ones(rows)
    if len(stored.accuracy):
        is_reviewed = [known.review(row) is not None for row in stored.asked.tolist()]
        accuracy[stored.places] = np.where(is_reviewed, 1, stored.accuracy)
    weights = stored.weights.astype(float) if len(stored.weights) else 1.0
    sample = Sample(labels, drawn, np.pad(stored.inclusion.astype(float), after), accuracy, weights)
    return Reading(model, round_, stored, classes, numbers, guesses, sample, task)


def _file(folder: Path, model: int) -> Path:
    return folder / f"model-{model}.npz"
