"""What is known of a labeler. `status` comes here, so it needs no library."""

from dataclasses import dataclass

# From this accuracy on, a person's answers count in full.
CAREFUL = 0.92


@dataclass(frozen=True)
class Confusion:
    """About `count` rows of the class `truth` were answered as `answer`."""

    truth: str
    answer: str
    count: int


@dataclass(frozen=True)
class Labeler:
    """`accuracy` has the 95% interval `low` to `high`. `is_worse` is clearly below the others."""

    labeler: str
    answers: int
    accuracy: float
    low: float
    high: float
    is_worse: bool
    confusions: list[Confusion]
