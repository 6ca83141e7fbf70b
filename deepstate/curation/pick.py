"""A batch: the rows that are most worth labeling, and those drawn to judge and measure by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.selection.choose import Selection
from deepstate.selection.traces import Traces

Array = NDArray[Any]

_REASONS = {
    "random": "drawn at random, to estimate the error in the field",
    "judging": "drawn from the rows on which the waiting model and the one in service disagree",
    "second opinion": "its answer is in doubt, so another person is asked",
    "random again": "it was drawn at random before, and is left with no answer",
    "request": "asked for",
}


@dataclass(frozen=True)
class PoolTraces:
    """The served model's traces of the pool's candidates, and of the validation rows and variants.

    `traced` is false for a model whose traces hold only its final output. Retired rows have none.
    """

    shards: Sequence[Traces]
    validation: Traces
    traced: bool


@dataclass(frozen=True)
class Batch:
    """Attributes:
    picks: a line a row, the strategy's first. It has the row's place among the pool's
        `candidate`s, its `purpose`, `score` and `reason`, and for a random row its `inclusion`:
        the probability with which it was drawn.
    strategy, explanation: which strategy really picked, and how.
    inclusion: each pool row's chance of being drawn at random, unless all had the same.
    """

    picks: pd.DataFrame
    strategy: str
    explanation: str
    inclusion: Array | None = None


def picked(chosen: Selection) -> pd.DataFrame:
    columns = {"candidate": chosen.indices, "score": chosen.scores, "reason": chosen.reasons}
    return pd.DataFrame(columns).assign(purpose="strategy", inclusion=np.nan)


def frequent(candidates: Array, shares: Array) -> pd.DataFrame:
    """Rows that are asked for because so much of traffic hangs on each."""
    reasons = pd.array([f"it is {share:.1%} of recent traffic" for share in shares], dtype="str")
    columns = {"candidate": candidates.astype(np.int64), "score": 1.0, "reason": reasons}
    return pd.DataFrame(columns).assign(purpose="frequent", inclusion=np.nan)


def drawn(candidates: Array, purpose: str, inclusion: Array | float = np.nan) -> pd.DataFrame:
    """Rows that no strategy chose."""
    return pd.DataFrame({"candidate": candidates.astype(np.int64), "score": 0.0}).assign(
        reason=_REASONS[purpose], purpose=purpose, inclusion=inclusion
    )
