"""Replay labeling on rows whose labels are known, to see which strategy would have paid off."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.benchmark.summary import interval
from deepstate.errors import InputError
from deepstate.selection.choose import Candidates, Labeled, find_strategy
from deepstate.selection.options import budget_count
from deepstate.selection.request import Indices, Request

SIMPLE = ("random", "gini", "margin", "entropy")
DEFAULT = (*SIMPLE, "badge", "deepstate", "calibrated", "calibrated-diverse", "auto")
FEWEST_ROWS = 20
_FEWEST_ERRORS = 3
_CURVE_SHARE = 0.4


@dataclass(frozen=True)
class Replay:
    """In each repeat, half of the rows keep their labels, and the rest are the pool.

    Attributes:
        errors: (repeats,), the count of the model's errors in the pool.
        found: for each strategy (repeats, depth), the errors among its first 1, 2, ... picks.
    """

    pool_rows: int
    budget: int
    errors: NDArray[np.int64]
    found: dict[str, NDArray[np.int64]]

    def at_budget(self, strategy: str) -> NDArray[np.int64]:
        return self.found[strategy][:, self.budget - 1]

    def labels_saved(self, strategy: str) -> NDArray[np.float64]:
        """(repeats,), how many more labels random picks need, on average, for as many errors."""
        needed = self.at_budget(strategy) * self.pool_rows / np.maximum(self.errors, 1)
        return np.where(self.errors > 0, needed - self.budget, 0.0)


def mean_and_margin(values: NDArray[Any]) -> tuple[float, float]:
    """The mean over repeats, and half its 95% interval.

    Repeats share rows, so the interval is widened as Nadeau and Bengio (2003) do for equal halves.
    """
    mean, half = interval(values)
    return mean, half * float(np.sqrt(1 + len(values)))


def replay(
    labeled: Labeled,
    strategies: Sequence[str],
    budget: int | float,
    *,
    repeats: int,
    seed: int,
    hidden: Callable[[Indices], Any],
    traced: bool = True,
) -> Replay:
    """`labeled` begins with its originals, numbered from 0; `hidden` yields their hidden states."""
    count, wrong = int(labeled.parents.max()) + 1, labeled.wrong
    if count < FEWEST_ROWS:
        raise InputError(f"Comparing needs {FEWEST_ROWS} labeled rows or more; there are {count}.")
    if not wrong[:count].any():
        raise InputError(
            f"The model is right on all {count:,} labeled rows, so there are no errors to find. "
            "Give rows that it was not trained on."
        )
    size = count // 2
    if budget >= size:
        raise InputError(
            f"The budget is {budget:,}, but half of the labeled rows make a pool of only {size:,}. "
            "Give a smaller budget, or a share such as 10%."
        )
    picks = budget_count(budget, size)
    depth, rng = max(picks, round(_CURVE_SHARE * size)), np.random.default_rng(seed)
    errors, found = [], {name: np.zeros((repeats, depth), np.int64) for name in strategies}
    for repeat in range(repeats):
        pool, known = np.split(rng.permutation(count), [size])
        candidates = Candidates(
            [labeled.traces.take(pool)],
            hidden=partial(hidden, pool),
            training_hidden=partial(hidden, known),
        )
        evidence = labeled.take(np.isin(labeled.parents, known))
        request = Request(candidates, depth, labeled=evidence, seed=seed + repeat)
        errors.append(wrong[pool].sum())
        for name in strategies:
            order = find_strategy(name, traced=traced)(request).indices
            found[name][repeat] = np.cumsum(wrong[pool][order])
    return Replay(size, picks, np.array(errors), found)


def verdict(result: Replay) -> str:
    """Which strategy to use. A simple one gets the benefit of the doubt."""

    def best(names: Sequence[str]) -> str:
        return max(names, key=lambda name: result.at_budget(name).mean())

    if result.errors.mean() < _FEWEST_ERRORS:
        return (
            f"The pool holds {result.errors.mean():.1f} errors on average, too few to tell the "
            "strategies apart. Give more labeled rows, or harder ones."
        )
    winner = best(list(result.found))
    simple = best([name for name in result.found if name in SIMPLE])
    lead, margin = mean_and_margin(result.at_budget(winner) - result.at_budget(simple))
    if lead == 0:
        return f"A simple strategy wins: nothing finds more errors here than {simple}."
    gap = f"{lead:.1f} ± {margin:.1f} more than {simple}"
    if lead <= margin:
        return (
            f"A simple strategy may do as well: {winner} finds the most errors, but {gap} "
            "could be chance."
        )
    return f"{winner} wins: it finds the most errors, {gap}, the best simple strategy."
