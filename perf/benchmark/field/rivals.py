"""Other ways to pick, in the place of a round's strategy, and to learn from its labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from deepstate.benchmark.field.comparison import Scenario
from deepstate.benchmark.field.rounds import Picker, Played
from deepstate.curation.data import Data
from deepstate.curation.metrics import score_guesses
from deepstate.curation.multi_label.round import CUT, round_of
from deepstate.curation.round import Round
from deepstate.curation.view import part_beside
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.splits import SPLITS
from deepstate.errors import DeepStateError
from deepstate.workspace.settings import Settings

Array = NDArray[Any]


def on_the_same_labels(played: Played, scenario: Scenario, settings: Settings) -> dict[str, float]:
    """On the future: the `teacher`, and for text `logistic` regression on the encoder's vectors.

    That is also given the labels that we hold out, and the best of three penalties in hindsight.
    """
    data, future = played.data, scenario.future
    view, task = round_of(played.number, played.served, data, settings).view, data.task
    assert view.guess
    labels, (chances, _) = future.table["label"], view.guess(part_beside(view, future, data))
    if task.separator:
        guesses = data.multi_label.labels_from(chances >= CUT, view.classes)
        return {"teacher": score_guesses(task, settings.metric, labels, guesses)}
    chances *= np.sqrt(view.class_weights)
    found: dict[Any, Array] = {"teacher": np.array(view.classes)[chances.argmax(axis=1)]}
    if future.kind == "text" and (vectors := data.vectors()):
        rows = all_labeled(data)
        for strength in (3, 30, 300):
            regression = LogisticRegression(C=strength, max_iter=500)
            regression.fit(vectors(rows), rows.table["label"])
            found[strength] = regression.predict(vectors(future))
    own, *others = (score_guesses(task, settings.metric, labels, x) for x in found.values())
    return {"teacher": own, "logistic": max(others, default=np.nan)}


def all_labeled(data: Data) -> Rows:
    bought = data.rows(np.flatnonzero(data.pool_labels.notna()))
    return concat([*(data.split(name) for name in SPLITS), bought])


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
