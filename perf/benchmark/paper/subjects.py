"""The models that the benchmark trains: the paper's eight, two more, and a small one."""

from collections.abc import Sequence
from dataclasses import dataclass

from deepstate.errors import InputError, did_you_mean
from deepstate.models.options import Architecture

# The text sets, and the count of words that their models read.
TEXT_STEPS = {"snips": 16, "agnews": 35, "banking77": 24}
# What RQ3 compares, and at which budget, in percent of the candidates.
RETRAINED = ("random", "hscov-cam", "deepstate", "gini", "badge", "auto")
RETRAINING_BUDGET = 15


@dataclass(frozen=True)
class Effort:
    """How a subject is fine-tuned, whatever the strategy.

    Attributes:
        passes: how often training sees each row of a 15% selection.
        replay: earlier training rows for each of those.
        budgets: smaller budgets, in percent, at which the default strategy is also tried.
    """

    passes: int
    replay: int
    learning_rate: float
    budgets: tuple[int, ...] = ()


# As a workspace fine-tunes by default.
_ON_ARRAYS = Effort(passes=4, replay=4, learning_rate=0.002, budgets=(2, 5))
_ON_TEXT = Effort(passes=1, replay=3, learning_rate=0.001)


@dataclass(frozen=True)
class Subject:
    """One model on one data set. `dense` is the width of a ReLU layer in the head, or 0."""

    title: str
    data: str
    architecture: Architecture
    dense: int
    epochs: int
    units: int = 128
    batch_size: int = 128

    @property
    def name(self) -> str:
        return f"{self.data}-{self.architecture}"

    @property
    def effort(self) -> Effort:
        return _ON_TEXT if self.data in TEXT_STEPS else _ON_ARRAYS


IMAGES = (
    Subject("MNIST LSTM", "mnist", "lstm", dense=0, epochs=5),
    Subject("MNIST BiLSTM", "mnist", "bilstm", dense=64, epochs=4),
    Subject("Fashion LSTM", "fashion", "lstm", dense=64, epochs=6),
    Subject("Fashion GRU", "fashion", "gru", dense=64, epochs=6),
)
TEXTS = (
    Subject("Snips BiLSTM", "snips", "bilstm", dense=64, epochs=4, batch_size=64),
    Subject("Snips GRU", "snips", "gru", dense=64, epochs=4, batch_size=64),
    Subject("AG News LSTM", "agnews", "lstm", dense=64, epochs=3),
    Subject("AG News BiLSTM", "agnews", "bilstm", dense=64, epochs=3),
)
ADDED = (
    Subject("Banking77 GRU", "banking77", "gru", dense=128, epochs=9, batch_size=64),
    Subject("PenDigits LSTM", "pendigits", "lstm", dense=64, epochs=12, batch_size=64),
)
# Needs no download and trains in seconds, to try the benchmark out.
SMALL = Subject("Digits LSTM", "digits", "lstm", dense=0, epochs=30, units=32, batch_size=32)

DEFAULT = (*IMAGES, *TEXTS, *ADDED)
SUBJECTS = {subject.name: subject for subject in (*DEFAULT, SMALL)}


def find_subjects(names: Sequence[str]) -> list[Subject]:
    """The subjects of these names; the default ten for none."""
    for name in names:
        if name not in SUBJECTS:
            raise InputError(
                f'"{name}" is not a subject.{did_you_mean(name, SUBJECTS)} '
                f"Choose from {', '.join(SUBJECTS)}."
            )
    return [SUBJECTS[name] for name in dict.fromkeys(names)] or list(DEFAULT)
