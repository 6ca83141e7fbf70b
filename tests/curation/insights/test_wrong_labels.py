import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import deepstate
from deepstate.curation.features.space import Features
from deepstate.curation.insights import wrong_labels


@pytest.fixture(scope="module")
def digits():
    """Points, labels of which 8% are changed, and the truth."""
    points, truth = (part[:600] for part in load_digits(return_X_y=True))
    rng, labels = np.random.default_rng(0), truth.copy()
    rows = rng.choice(600, 48, replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, 10, 48)) % 10
    points = points - points.mean(axis=0)
    return (points / np.linalg.norm(points) * 600**0.5).astype(np.float32), labels, truth


@pytest.mark.parametrize("part", [4000, 300])
def test_changed_labels_come_first_with_their_true_class(digits, part, monkeypatch):
    monkeypatch.setattr(wrong_labels, "_PART", part)
    points, labels, truth = digits
    chances = wrong_labels.out_of_fold(Features(points), labels, 10, np.arange(600) > 500)
    found = wrong_labels.table(chances, labels, range(10), range(600), {})
    assert found["score"].is_monotonic_decreasing
    top = found.head(48)
    assert (top["suggested"] == truth[top["id"].astype(int)]).mean() >= 0.9


def test_a_class_of_one_row_is_not_called_wrong(digits):
    points, _, truth = digits
    labels = np.where(np.arange(100) == 7, 10, truth[:100])
    chances = wrong_labels.out_of_fold(Features(points[:100]), labels, 11, np.zeros(100, bool))
    assert 7 not in set(wrong_labels.table(chances, labels, range(11), range(100), {})["id"])


@pytest.mark.parametrize("part", [4000, 200])
def test_near_copies_with_other_labels_are_paired(digits, part, monkeypatch):
    monkeypatch.setattr(wrong_labels, "_PART", part)
    points, _, truth = digits
    points = np.vstack([points, points[3], points[5] + 0.005, points[8]])
    labels = np.concatenate([truth, [0, 0, truth[8]]])
    assert wrong_labels.conflicts(points, labels) == {3: 600, 600: 3, 5: 601, 601: 5}


def test_the_library_call_takes_a_model_a_function_or_probabilities(digits):
    points, labels, truth = digits
    names = np.array(list("abcdefghij"))
    model = LogisticRegression(C=30).fit(points[:400], names[truth[:400]])
    rows, given = points[400:], names[labels[400:]]
    found = deepstate.audit_labels(model, rows, given)
    assert list(found.columns) == ["id", "label", "suggested", "score", "reason"]
    assert (labels != truth)[400:][found["id"].head(10)].mean() >= 0.8
    assert found.equals(deepstate.audit_labels(model.predict_proba, rows, given, classes=names))
    numbered = deepstate.audit_labels(None, model.predict_proba(rows), labels[400:])
    assert numbered["id"].equals(found["id"])
    for wrong, cause in ((given, "not among the classes"), (labels, "one for each of 200 rows")):
        with pytest.raises(deepstate.DeepStateError, match=cause):
            deepstate.audit_labels(model.predict_proba, rows, wrong)


def test_confused_pairs_count_both_ways():
    chances = np.eye(3)[[1, 1, 0, 2, 2]] * 0.7 + 0.1
    found = wrong_labels.table(chances, np.array([0, 0, 1, 0, 2]), "abc", range(5), {})
    assert wrong_labels.confused_pairs(found) == [{"classes": ["a", "b"], "rows": 3}]
