"""How often an alarm sounds, over days that are drawn anew."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from deepstate.curation.drift import LEAST_SHARE, novelty
from deepstate.curation.features.space import features_of
from deepstate.datasets.content import make_rows

pytestmark = pytest.mark.slow

OLD, NEW, DAYS = 400, 200, 40


@pytest.fixture(scope="module")
def digits():
    """Their features; those of the same through another sensor; and their classes."""
    data = load_digits()
    blurred = (data.images + np.roll(data.images, 1, axis=2)) / 2
    rows = make_rows("image", np.concatenate([data.images, blurred]))
    return features_of(rows, lambda some: some.values.reshape(len(some), -1)), data.target


def days(digits, unknown=0, other_sensor=0):
    """The share of days with an alarm, and the mean share that is said to be new."""
    (features, labels), rng, found = digits, np.random.default_rng(0), []
    for _ in range(DAYS):
        is_unknown = np.isin(labels, rng.choice(10, 2, replace=False))
        rows = np.append(
            rng.choice(np.flatnonzero(~is_unknown), OLD + NEW - unknown, replace=False),
            rng.choice(np.flatnonzero(is_unknown), unknown, replace=False),
        )
        rows[OLD : OLD + other_sensor] += len(labels)
        day = novelty(features.take(rows), np.arange(len(rows)) >= OLD, rng.random(len(rows)))
        found.append((day.is_clear and day.share >= LEAST_SHARE, day.share))
    return np.mean(found, axis=0)


def test_unchanged_traffic_seldom_raises_an_alarm(digits):
    alarms, share = days(digits)
    assert alarms <= 0.05 and share < 0.03


@pytest.mark.parametrize("change", [{"unknown": 40}, {"unknown": 120}, {"other_sensor": NEW}])
def test_unknown_classes_and_a_new_sensor_raise_one_and_are_measured(digits, change):
    alarms, share = days(digits, **change)
    assert alarms >= 0.9 and share == pytest.approx(sum(change.values()) / NEW, rel=0.25)
