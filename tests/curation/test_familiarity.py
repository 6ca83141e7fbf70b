import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from deepstate.curation.familiarity import may_have_learnt
from deepstate.datasets.content import make_rows


class Fitted:
    classes, multi_label = tuple("0123456789"), None

    def __init__(self, estimator):
        self.estimator = estimator

    def predict(self, rows, device):
        return self.estimator.predict_proba(rows.values.reshape(len(rows), -1))


@pytest.mark.parametrize(
    "estimator", [RandomForestClassifier(random_state=0), LogisticRegression()]
)
def test_the_rows_that_a_model_trained_on_are_told_from_fresh_ones(estimator):
    digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
    rows = make_rows("image", digits.images[order], label=digits.target[order].astype(str))
    learnt, fresh, pool = (rows.take(part) for part in np.split(np.arange(1797), [200, 1000]))
    model = Fitted(estimator.fit(learnt.values.reshape(200, -1), learnt.table["label"]))
    assert may_have_learnt(model, learnt, pool)
    assert not may_have_learnt(model, fresh, pool)
