import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.curation.measure import (
    UNANSWERED,
    UNKNOWN,
    Guesses,
    Sample,
    draw_sample,
    joint_inclusion,
    labels_needed,
    measure,
    risks,
    wilson,
)

ROWS = 1500


def world(seed=0):
    """A model that guesses class 0 throughout, a fair risk, and the truth."""
    rng = np.random.default_rng(seed)
    risk = rng.beta(0.15, 0.85, ROWS)
    return Guesses(np.zeros(ROWS, int), risk), (rng.random(ROWS) < risk).astype(int)


def answered(truth, rows, inclusion, picked=()):
    labels = np.full(len(truth), UNKNOWN)
    labels[[*rows, *picked]] = truth[[*rows, *picked]]
    return Sample(labels, np.isin(np.arange(len(truth)), rows), inclusion)


def intervals(guesses, truth, count, picked=(), repeats=120):
    rng, free = np.random.default_rng(1), ~np.isin(np.arange(ROWS), picked)
    draws = (draw_sample(guesses, free, count, rng) for _ in range(repeats))
    return [measure(guesses, answered(truth, *draw, picked)) for draw in draws]


@pytest.mark.parametrize("risk", ["fair", "overconfident", "backwards"])
def test_the_interval_holds_the_truth_whatever_the_risk(risk):
    guesses, truth = world()
    told = {"fair": guesses.risk, "overconfident": guesses.risk**3, "backwards": 1 - guesses.risk}
    picked = np.argsort(np.abs(guesses.risk - 0.5))[:60]
    found = intervals(Guesses(guesses.classes, told[risk]), truth, 80, picked)
    assert np.mean([one.low <= truth.mean() <= one.high for one in found]) >= 0.92
    assert np.mean([one.estimate for one in found]) == pytest.approx(truth.mean(), abs=0.01)


def test_it_still_holds_when_half_the_pool_is_sampled():
    guesses, truth = world()
    found = intervals(Guesses(guesses.classes, np.full(ROWS, 0.15)), truth, ROWS // 2)
    # That of a plain sample drawn without replacement.
    width = 2 * 1.96 * (truth.var() / ROWS) ** 0.5
    assert np.mean([one.high - one.low for one in found]) == pytest.approx(width, rel=0.05)
    assert np.mean([one.low <= truth.mean() <= one.high for one in found]) >= 0.92


def test_a_fair_risk_saves_a_third_of_the_labels():
    guesses, truth = world()
    low, high = wilson(120 * truth.mean(), 120)
    assert np.mean([one.high - one.low for one in intervals(guesses, truth, 80)]) < high - low


@pytest.mark.parametrize("errors", [0, 3, 20])
def test_with_nothing_to_go_by_it_is_wilsons_interval(errors):
    rows = 100_000
    truth, guesses = np.arange(rows) < errors, Guesses(np.zeros(rows, int), np.full(rows, 0.2))
    found = measure(guesses, answered(truth.astype(int), range(20), np.full(rows, 20 / rows)))
    assert (found.low, found.high) == pytest.approx(wilson(errors, 20), abs=0.003)


def test_skipping_the_hard_rows_does_not_hide_them():
    guesses, truth = world()
    sample = answered(truth, *draw_sample(guesses, truth >= 0, 200, np.random.default_rng(0)))
    sample.labels[sample.labels == 1] = UNANSWERED
    found = measure(guesses, sample)
    assert (found.low, found.labels) == (0, (sample.labels == 0).sum())
    assert found.high > truth.mean()


def test_a_pool_labeled_in_full_has_no_doubt_and_one_never_sampled_has_all():
    guesses, truth = world()
    whole = measure(guesses, answered(truth, range(ROWS), np.ones(ROWS)))
    assert (whole.low, whole.estimate, whole.high) == pytest.approx([truth.mean()] * 3)
    none = measure(guesses, answered(truth, [], np.zeros(ROWS), range(100)))
    known = truth[:100].sum()
    assert (none.low * ROWS, none.high * ROWS) == pytest.approx((known, known + ROWS - 100))


def test_rows_that_came_later_count_by_their_own_chance():
    rng, truth = np.random.default_rng(0), (np.arange(ROWS) >= 1000).astype(int)
    guesses = Guesses(np.zeros(ROWS, int), np.full(ROWS, 0.1))
    inclusion = joint_inclusion([np.full(1000, 0.3), np.full(ROWS, 0.1)], ROWS)
    found = []
    for _ in range(60):
        first = rng.choice(1000, 300, replace=False)
        second = rng.choice(np.setdiff1d(range(ROWS), first), 120, replace=False)
        found.append(measure(guesses, answered(truth, [*first, *second], inclusion)))
    assert np.mean([one.low < 1 / 3 < one.high < 0.5 for one in found]) >= 0.92
    assert np.mean([one.estimate for one in found]) == pytest.approx(1 / 3, abs=0.01)


def test_the_labels_said_to_be_needed_give_that_width():
    guesses, truth = world()
    count = labels_needed(guesses, answered(truth, [], np.zeros(ROWS)), 0.07)
    widths = [one.high - one.low for one in intervals(guesses, truth, count, repeats=20)]
    assert 0.055 < np.mean(widths) <= 0.07


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.integers(1, 50), st.booleans())
def test_a_draw_is_of_distinct_free_rows_whose_chances_add_up(risk, count, by_class):
    rows = np.arange(len(risk))
    guesses, free = Guesses(rows % 3, np.array(risk)), rows % 4 != 1
    drawn, inclusion = draw_sample(
        guesses, free, count, np.random.default_rng(0), by_class=by_class
    )
    assert len(set(drawn)) == len(drawn) == min(count, free.sum())
    assert free[drawn].all() and (inclusion > 0).all() and (inclusion <= 1).all()
    assert inclusion[free].sum() == pytest.approx(len(drawn))
    found = measure(guesses, answered(rows % 2, drawn, inclusion))
    assert 0 <= found.low <= found.estimate <= found.high <= 1


def test_labels_decide_whether_the_teacher_or_the_model_is_believed():
    rng = np.random.default_rng(0)
    sure, idle = rng.beta(2, 0.4, (2, ROWS))
    labels, guesses = (rng.random(ROWS) > sure).astype(int), np.zeros(ROWS, int)
    for confidence, support in ((sure, idle), (idle, sure)):
        risk = risks(guesses, confidence, support, labels).risk
        assert np.corrcoef(risk, 1 - sure)[0, 1] > 0.95
