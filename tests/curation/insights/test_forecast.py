import numpy as np
import pytest

from deepstate.curation.features.space import Features
from deepstate.curation.insights.forecast import forecast, labels_saved, learning_curve
from deepstate.curation.teacher import fit_teacher

RNG = np.random.default_rng(0)
# Forty kinds of traffic, of which the first labeled rows show four.
KINDS = np.concatenate([np.arange(80) % 4, RNG.integers(40, size=1000)])
POINTS = (RNG.normal(size=(40, 32))[KINDS] + 0.3 * RNG.normal(size=(1080, 32))) / 32**0.5
FEATURES, LABELS = Features(POINTS.astype(np.float32)), KINDS % 4
POOL = np.arange(600, 1080)


def taught(bought):
    rows = np.arange(80 + bought)
    return fit_teacher(FEATURES.take(rows), LABELS[rows], 4, rows >= 80)


def ahead(bought, batch):
    curve = learning_curve(
        taught(bought), np.arange(80, 80 + bought), FEATURES.take(POOL), np.ones(4)
    )
    return curve and forecast(curve, batch)


def accuracy(bought):
    return np.mean(taught(bought).scores(FEATURES.take(POOL)).argmax(axis=1) == LABELS[POOL])


@pytest.mark.parametrize("bought", [40, 400])
def test_the_range_holds_the_next_gain(bought):
    found = ahead(bought, 40)
    assert found.low <= accuracy(bought + 40) - accuracy(bought) <= found.high


def test_a_flattening_curve_promises_less_and_a_short_one_says_nothing():
    assert 5 * ahead(400, 40).gain < ahead(40, 20).gain < ahead(40, 80).gain
    assert ahead(5, 40) is None


def test_picks_that_cover_each_kind_save_labels_and_repeats_do_not():
    random, rest = np.arange(80, 180), np.arange(180, 600)
    covering = rest[np.unique(KINDS[rest], return_index=True)[1]][::-1]

    def saved(picks, random=random):
        rows = np.concatenate([np.arange(80), random, picks])
        parts = FEATURES.take(rows[:100]), FEATURES.take(rows[100:])
        own = 80 + np.arange(len(random))
        return labels_saved(parts, LABELS[rows], np.arange(own[-1] + 1, len(rows)), own)

    good = saved(covering)
    assert good.low <= good.picks <= 40 < good.random == 100
    assert saved(rest[KINDS[rest] < 6]).picks is None
    assert saved(covering, random[:30]) is None
