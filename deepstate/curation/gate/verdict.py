"""A verdict, and the changes that it rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Outcome = Literal["better", "worse", "undecided"]


class Change(NamedTuple):
    """A change in a metric, with its interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, resamples: NDArray[Any], level: float) -> "Change":
        low, high = np.quantile(resamples, [(1 - level) / 2, (1 + level) / 2])
        return cls(float(resamples.mean()), float(low), float(high))

    def __str__(self) -> str:
        return f"{100 * self.mean:+.1f} points ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def paired_change(gains: NDArray[Any], level: float) -> Change:
    """The mean of one gain a test row, each in [-1, 1], with a normal interval.

    Half a win and half a loss are added to the variance, as in Agresti and Min's interval for
    paired shares, so that a few rows that all agree do not give an interval of no width.
    """
    mean, count = float(gains.mean()), len(gains)
    variance = (((gains - mean) ** 2).sum() + 1) / (count + 1)
    half = NormalDist().inv_cdf((1 + level) / 2) * float(variance / count) ** 0.5
    return Change(mean, max(mean - half, -1.0), min(mean + half, 1.0))


@dataclass(frozen=True)
class Check:
    """`rule` says what is asked, and `reason` what was found."""

    rule: str
    passed: bool
    reason: str


@dataclass(frozen=True)
class Judgment:
    """One model against the model in service.

    `changed` has the labeled rows that it mends or breaks: `id`, `digest`, any `text`, `source`
    (traffic, test or must pass), `label`, and the two answers `before` and `after`.
    """

    model: int
    outcome: Outcome
    checks: Sequence[Check]
    changes: Mapping[str, Change] = field(default_factory=dict)
    changed: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    @property
    def mended(self) -> int:
        return (
            int((self.changed["after"] == self.changed["label"]).sum()) if len(self.changed) else 0
        )

    @property
    def broken(self) -> int:
        return len(self.changed) - self.mended

    @property
    def reason(self) -> str:
        failed = [check.reason for check in self.checks if not check.passed]
        return "; ".join(failed) or self.checks[0].reason


@dataclass(frozen=True)
class Verdict:
    """Attributes:
    candidate: on the round's new model; None if it has none.
    waiting: on the undecided model of an earlier round, unless the new one is better.
    needs_approval: whether a better model waits for a person.
    regression: what to tell people of a model in service that has proved worse.
    remarks: whole sentences that follow the reasons.
    """

    candidate: Judgment | None
    waiting: Judgment | None = None
    needs_approval: bool = False
    regression: str | None = None
    remarks: Sequence[str] = ()

    @property
    def better(self) -> int | None:
        """The number of the model that was found better than the one in service."""
        judged = (self.candidate, self.waiting)
        return next((one.model for one in judged if one and one.outcome == "better"), None)

    @property
    def promotes(self) -> int | None:
        return None if self.needs_approval else self.better

    @property
    def promoted(self) -> bool:
        """Whether the round's own model goes into service."""
        return self.candidate is not None and self.promotes == self.candidate.model

    @property
    def undecided(self) -> int | None:
        """The number of the model that the next batch helps to judge."""
        judged = (self.candidate, self.waiting) if self.better is None else ()
        return next((one.model for one in judged if one and one.outcome == "undecided"), None)

    @property
    def summary(self) -> str:
        said = [self._sentences("The new model", self.candidate)] if self.candidate else []
        if self.waiting:
            said.append(self._sentences(f"Model {self.waiting.model}, which waited,", self.waiting))
        return " ".join([*said, *filter(None, [self.regression]), *self.remarks])

    def _sentences(self, name: str, judged: Judgment) -> str:
        if judged.outcome == "worse":
            said = f"{name} is not promoted: {judged.reason}. The labels are kept."
        elif judged.outcome == "undecided":
            said = f"{name} is not promoted yet, as it is not known to be better: {judged.reason}."
            if self.undecided == judged.model:
                said += " The next batch helps to decide."
        elif self.needs_approval:
            said = f"{name} is better, and waits for `deepstate promote {judged.model}`: "
            said += f"{judged.reason}."
        else:
            said = f"{name} is promoted: {judged.reason}."
        if len(judged.changed):
            said += f" Of the labeled rows that it was judged on, it mends {judged.mended:,} and "
            said += f"breaks {judged.broken:,}."
        return said


def failure(model: int, reason: str) -> Judgment:
    """For a round whose training gave no model."""
    return Judgment(model, "worse", [Check("Training gives a model", False, reason.rstrip("."))])
