"""The `select` section of the settings."""

from typing import Literal

from pydantic import Field, field_validator

from deepstate._options import Options
from deepstate.errors import InputError, did_you_mean
from deepstate.selection.built_in import BUILT_IN

Aim = Literal["improve_model", "find_errors"]

STRATEGIES = tuple(BUILT_IN)
UNTRACED = tuple(name for name, entry in BUILT_IN.items() if not entry.needs_steps)
LEARNING = tuple(name for name, entry in BUILT_IN.items() if entry.learns)
ONE_CLASS_STRATEGIES = tuple(name for name, entry in BUILT_IN.items() if entry.needs_one_class)
COVERAGE = tuple(name for name, entry in BUILT_IN.items() if entry.function.startswith("coverage:"))


def check_strategy(name: str) -> str:
    """`name`, if it is one of ours or has the form `module:object`."""
    if name not in STRATEGIES and ":" not in name:
        raise InputError(
            f'"{name}" is not a strategy.{did_you_mean(name, STRATEGIES)} '
            f"Choose from {', '.join(STRATEGIES)}, or name your own as module:object."
        )
    return name


def check_budget(budget: object) -> int | float:
    """`budget`, if it is a count (an int) or a share (a float of at most 1)."""
    if isinstance(budget, bool) or not isinstance(budget, int | float):
        raise InputError(
            f"The budget is {budget!r}. Give a count such as 200, or a share such as 0.1."
        )
    if isinstance(budget, float) and not budget <= 1:
        raise InputError(
            f"The budget {budget} is read as a share, which is at most 1. "
            "For a count, give a whole number with no decimal point."
        )
    if budget <= 0:
        raise InputError(f"The budget is {budget}. Give a count or a share above 0.")
    return budget


def budget_count(budget: int | float, rows: int) -> int:
    """How many of `rows` a budget buys. A share is rounded, and above 0 it buys at least one."""
    count = budget if isinstance(budget, int) else max(round(budget * rows), int(budget > 0))
    return min(count, rows)


class SelectOptions(Options):
    budget: int | float = Field(
        100, description="Human labels a round: a count, or a share of the pool such as 0.05."
    )
    strategy: str = Field(
        "auto", description=f"One of {', '.join(STRATEGIES)}, or your own as module:object."
    )
    aim: Aim = Field(
        "improve_model", description="What `auto` picks for: improve_model or find_errors."
    )
    confidence: float = Field(
        0.5, ge=0, le=1, description="A step joins the label sequence at this confidence or above."
    )
    similarity: float = Field(
        0.5,
        ge=0,
        le=1,
        description="`deepstate` defers a tied row that is more like a kept one than this.",
    )
    weighted: bool = Field(
        True, description="Whether late changes count for more in the changing rate."
    )
    random_share: float = Field(
        0.1,
        ge=0,
        le=1,
        description="The share of each batch drawn at random, to estimate the error in the field.",
    )

    @field_validator("budget", mode="before")
    @classmethod
    def _budget(cls, value: object) -> int | float:
        return check_budget(value)

    @field_validator("strategy")
    @classmethod
    def _strategy(cls, value: str) -> str:
        return check_strategy(value)
