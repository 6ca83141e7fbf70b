import numpy as np
import pytest
from sklearn.metrics import f1_score, recall_score

from deepstate.curation.insights.by_class import mean_score, recall
from deepstate.curation.measure import UNKNOWN, Sample

RNG = np.random.default_rng(0)
TRUTH = RNG.choice(3, 2000, p=[0.6, 0.35, 0.05])
GUESSES = np.where(RNG.random(2000) < 0.25, RNG.integers(3, size=2000), TRUTH)


def sample(share, seed=0):
    """Wrong guesses are drawn twice as often, so unweighted counts would mislead."""
    inclusion = (share * (1 + (GUESSES != TRUTH))).clip(max=1)
    drawn = np.random.default_rng(seed + 1).random(2000) < inclusion
    return Sample(np.where(drawn, TRUTH, UNKNOWN), drawn, inclusion)


def test_with_every_label_the_scores_are_exact():
    f1 = mean_score(GUESSES, sample(1), range(3), 0.05, f1=True)
    true = f1_score(TRUTH, GUESSES, average="macro")
    assert (f1.interval.low, f1.interval.high, f1.needed) == pytest.approx((true, true, 0))


def test_the_intervals_hold():
    f1, recalls = (
        f1_score(TRUTH, GUESSES, average="macro"),
        recall_score(TRUTH, GUESSES, average=None),
    )
    held = []
    for drawn in (sample(0.15, seed) for seed in range(40)):
        mean, own = (
            mean_score(GUESSES, drawn, range(3), 0.05, f1=True),
            recall(GUESSES, drawn, 1, 0.05),
        )
        held.append(
            [s.interval.low <= t <= s.interval.high for s, t in ((mean, f1), (own, recalls[1]))]
        )
        assert own.interval.high - own.interval.low < 0.25
    assert (np.mean(held, axis=0) >= 0.92).all()


def test_a_rare_class_has_no_figure_until_it_has_labels():
    rare, common = (recall(GUESSES, sample(0.03), number, 0.2) for number in (2, 0))
    assert rare.interval is None and common.interval is not None
    assert rare.needed > common.needed
