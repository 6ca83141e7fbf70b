"""`pick`: the rows that are most worth labeling, and a random share to judge and measure by."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.curation.data import Pool
from deepstate.curation.study import Study
from deepstate.selection.choose import Selection, choose
from deepstate.selection.options import LEARNING, SelectOptions, budget_count
from deepstate.selection.request import Advice, Candidates, Labeled

_SAMPLED = "drawn at random, to estimate the error in the field"


@dataclass(frozen=True)
class Batch:
    """Attributes:
    selection: the strategy's rows, best first, then those drawn at random.
    inclusion: for each, the probability with which it was drawn; NaN for the strategy's.
    order: the order in which labelers see them, so that they cannot tell the two apart.
    """

    selection: Selection
    inclusion: NDArray[np.float64]
    order: NDArray[np.intp]

    @property
    def sampled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.inclusion)


def pick(
    candidates: Candidates,
    pool: Pool,
    free: NDArray[np.bool_],
    options: SelectOptions,
    *,
    seed: int,
    labeled: Labeled | None = None,
    study: Study | None = None,
    classes: list[str] | None = None,
    traced: bool = True,
) -> Batch:
    """A round's batch.

    Args:
        candidates: the model's traces of the pool's rows and variants.
        free: (pool rows,), true for those that may be asked for.
        labeled: its traces of labeled rows that it did not train on.
        study: the teacher's view, for the strategies that learn.
    """
    budget = budget_count(options.budget, int(free.sum()))
    # Drawn first, from all free rows, or it would lack the hard ones.
    count, rng = round(options.random_share * budget), np.random.default_rng(seed)
    sample = rng.choice(np.flatnonzero(free), count, replace=False)
    eligible = free.copy()
    eligible[sample] = False
    chosen = rank(
        replace(candidates, eligible=eligible[pool.parents]),
        budget - count,
        options,
        seed=seed,
        labeled=labeled,
        advice=study and advice_of(study, pool),
        classes=classes,
        traced=traced,
    )
    inclusion = np.full(count, count / max(free.sum(), 1))
    return with_sample(chosen, pool.originals[sample], inclusion, rng)


def rank(candidates: Candidates, budget: int, options: SelectOptions, **evidence: Any) -> Selection:
    """The strategy's own picks. `evidence` is what `choose` takes beside the settings."""
    settings = options.model_dump(
        include={"strategy", "aim", "confidence", "similarity", "weighted"}
    )
    return choose(candidates, budget, **settings | evidence)


def with_sample(
    chosen: Selection, drawn: NDArray[Any], inclusion: NDArray[Any], rng: np.random.Generator
) -> Batch:
    """The picks, followed by candidates that were drawn with these probabilities."""
    selection = replace(
        chosen,
        indices=np.concatenate([chosen.indices, drawn]),
        scores=np.concatenate([chosen.scores, np.zeros(len(drawn))]),
        reasons=[*chosen.reasons, *[_SAMPLED] * len(drawn)],
    )
    inclusion = np.concatenate([np.full(len(chosen), np.nan), inclusion])
    return Batch(selection, inclusion, rng.permutation(len(selection)))


def takes_advice(options: SelectOptions) -> bool:
    return options.strategy in LEARNING


def advice_of(study: Study, pool: Pool) -> Advice:
    return Advice(
        pool.originals[study.rows].astype(np.int64),
        study.probabilities,
        study.emphasis,
        lambda rows: study.teacher.covariance(study.features.take(rows)),
    )
