"""A verdict, and the changes that it rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Change(NamedTuple):
    """A change in a metric, with its interval."""

    mean: float
    low: float
    high: float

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
class Verdict:
    """`remarks` are whole sentences that follow the reasons."""

    checks: Sequence[Check]
    changes: Mapping[str, Change] = field(default_factory=dict)
    remarks: Sequence[str] = ()

    @property
    def promoted(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def summary(self) -> str:
        failed = "; ".join(check.reason for check in self.checks if not check.passed)
        said = f"The new model is not promoted: {failed}. The labels are kept."
        if self.promoted:
            said = f"The new model is promoted: {self.checks[0].reason}."
        return " ".join([said, *self.remarks])

    def to_json(self) -> dict[str, Any]:
        checks = [asdict(check) | {"passed": bool(check.passed)} for check in self.checks]
        changes = {name: change._asdict() for name, change in self.changes.items()}
        stored = {"promoted": self.promoted, "summary": self.summary, "checks": checks}
        return stored | ({"changes": changes} if changes else {})


def failure(reason: str) -> Verdict:
    """For a round whose training gave no model."""
    return Verdict([Check("Training gives a model", False, reason.rstrip("."))])
