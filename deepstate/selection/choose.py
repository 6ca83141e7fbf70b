"""Run one strategy over traced candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import cast

import numpy as np

from deepstate.errors import InputError
from deepstate.selection.built_in import BUILT_IN
from deepstate.selection.options import ONE_CLASS_STRATEGIES, UNTRACED, Aim, check_strategy
from deepstate.selection.reasons import reasons
from deepstate.selection.request import (
    Advice,
    Candidates,
    Indices,
    Labeled,
    Request,
    Scores,
    Strategy,
)
from deepstate.selection.strategies import own

__all__ = ["Candidates", "Labeled", "Selection", "choose", "find_strategy"]


@dataclass(frozen=True)
class Selection:
    """The rows to label, best first.

    Attributes:
        indices: (picked,), positions among the candidates.
        scores: (picked,), higher is better; they never rise down the list.
        reasons: for each row, why it was picked.
        strategy: the strategy that was really used.
        explanation: how it picked and, for `auto`, why that strategy.
    """

    indices: Indices
    scores: Scores
    reasons: list[str]
    strategy: str
    explanation: str

    def __len__(self) -> int:
        return len(self.indices)


def find_strategy(strategy: str | own.Scorer, *, traced: bool = True) -> Strategy:
    """The strategy of this name, or one that ranks by the user's own scores."""
    if not isinstance(strategy, str) or ":" in check_strategy(strategy):
        return own.adopt(strategy)
    if not traced and strategy not in UNTRACED:
        raise InputError(
            f"The strategy {strategy} needs a model that can be traced step by step. "
            f"These can still run: {', '.join(UNTRACED)}."
        )
    function = BUILT_IN[strategy].function
    return cast(Strategy, resolve_name(f"deepstate.selection.strategies.{function}"))


def choose(
    candidates: Candidates,
    budget: int,
    *,
    strategy: str | own.Scorer = "auto",
    aim: Aim = "find_errors",
    labeled: Labeled | None = None,
    seed: int = 0,
    confidence: float = 0.5,
    similarity: float = 0.5,
    weighted: bool = True,
    classes: Sequence[str] | None = None,
    traced: bool = True,
    multi_label: bool = False,
    advice: Advice | None = None,
) -> Selection:
    """Pick `budget` candidates, or all that are allowed if those are fewer.

    `classes` names the labels in the reasons. `traced` is false for a model whose traces hold
    only its final output. The other settings are those of `SelectOptions`.
    """
    pick = find_strategy(strategy, traced=traced)
    if multi_label and strategy in ONE_CLASS_STRATEGIES:
        raise InputError(f"The strategy {strategy} needs one class a row. Choose another.")
    if labeled is not None and not len(labeled.labels):
        labeled = None
    no_rows = next(iter(candidates), None) is None
    if (
        budget <= 0
        or no_rows
        or (candidates.eligible is not None and not candidates.eligible.any())
    ):
        nothing = np.empty(0, dtype=np.int64)
        return Selection(nothing, np.empty(0), [], own.name_of(strategy), "No row was picked.")
    request = Request(
        candidates,
        budget,
        aim,
        labeled,
        seed,
        confidence,
        similarity,
        weighted,
        advice,
        multi_label,
    )
    picks = pick(request)
    words = reasons(request, picks, classes)
    return Selection(picks.indices, picks.scores, words, picks.strategy, picks.explanation)
