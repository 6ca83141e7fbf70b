"""Other people's ways to pick, in the place of a round's strategy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from deepstate.benchmark.field.rounds import Picker
from deepstate.curation.round import Round
from deepstate.errors import DeepStateError

Array = NDArray[Any]


def deepvec(round_: Round, free: Array, count: int) -> Array:
    """DeepVec's score (Jiang et al., TSE 2025), for the built-in model. Lowest comes first.

    It is the mean length of the steps' vectors of probabilities, with step t weighing t squared.
    """
    model: Any = round_.served.model
    kernel, bias = model.model.get_weights()[-2:]
    scores = []
    for states, lengths in model.hidden_states(round_.data.rows(free)):
        steps = np.arange(1, states.shape[1] + 1)
        weights = np.square(steps) * (steps <= lengths[:, None])
        norms = np.linalg.norm(softmax(states @ kernel + bias, axis=2), axis=2)
        scores.append(np.average(norms, axis=1, weights=weights))
    return np.asarray(free[np.argsort(np.concatenate(scores), kind="stable")[:count]])


def from_activeml(name: str) -> Picker:
    """A strategy of scikit-activeml, run by its own code on our teacher's answers and features."""

    def pick(round_: Round, free: Array, count: int) -> Array:
        try:
            from skactiveml import base, pool
        except ImportError:
            raise DeepStateError("This arm needs DeepState's `benchmark` extra.") from None
        view = round_.view
        places = np.flatnonzero(np.isin(view.numbers, free))

        class Taught(base.SkactivemlClassifier):  # type: ignore[misc]
            def fit(self, *_: Any) -> "Taught":
                return self

            def predict_proba(self, X: Array) -> Array:  # noqa: N803
                return np.asarray(view.probabilities[places], np.float64)

        strategy = getattr(pool, name)(random_state=round_.settings.seed)
        points, unlabeled = view.pool.features.points[places], np.full(len(places), np.nan)
        chosen = strategy.query(points, unlabeled, Taught(), False, batch_size=count)
        return np.asarray(view.numbers[places[chosen]])

    return pick
