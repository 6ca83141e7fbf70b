from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from deepstate.benchmark.backtest import Replay, replay, verdict
from deepstate.benchmark.summary import interval
from deepstate.errors import InputError
from deepstate.selection.request import with_variants
from perf.benchmark.summary import matching_budget, with_interval
from tests.selection.world import make_world


def test_the_interval_is_students():
    values = [0.2, 0.5, 0.4, 0.9]
    bounds = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval([*values, np.nan]) == pytest.approx((0.5, bounds.high - 0.5))
    assert [with_interval(v, 1, signed=True) for v in ([], [-0.01], [1, 1])] == [
        "-",
        "+0.0",
        "+1.0 ± 0.0",
    ]


@pytest.mark.parametrize(("goal", "budget"), [(1, 2), (4, 3.5), (6.5, 10), (9, np.nan)])
def test_the_matching_budget(goal, budget):
    assert matching_budget([2, 5, 15], [3, 5, 8], goal) == pytest.approx(budget, nan_ok=True)


def outcome(**found):
    curves = {name: np.array(counts)[:, None] for name, counts in found.items()}
    return Replay(pool_rows=100, budget=1, errors=np.full(4, 10), found=curves)


def test_the_verdict_gives_a_simple_strategy_the_benefit_of_the_doubt():
    gini = [5, 6, 5, 6]
    assert verdict(outcome(calibrated=gini, gini=gini)).startswith("A simple strategy wins")
    assert "could be chance" in verdict(outcome(gini=gini, calibrated=[7, 5, 6, 6]))
    assert verdict(outcome(gini=gini, calibrated=[9, 10, 9, 10])).startswith("calibrated wins")


def test_no_strategy_wins_on_a_handful_of_errors():
    lucky = outcome(random=[1, 0, 1, 1], gini=[0, 0, 0, 0])
    assert "too few to tell" in verdict(replace(lucky, errors=np.ones(4, int)))


def test_labels_saved_is_what_random_would_need_more():
    assert outcome(gini=[1, 1, 0, 0]).labels_saved("gini").tolist() == [9, 9, -1, -1]


def test_a_replay_never_learns_from_its_pool():
    """The labels are noise, so only a leak could beat random picks."""
    traces, _ = make_world(400)
    guesses = traces.probabilities.argmax(axis=1)
    labels = np.where(np.random.default_rng(0).random(400) < 0.3, (guesses + 1) % 4, guesses)
    labeled = with_variants([traces] * 3, labels)
    result = replay(labeled, ["calibrated"], 40, repeats=4, seed=0, hidden=iter)
    assert result.at_budget("calibrated").mean() == pytest.approx(12, abs=5)


def test_a_replay_needs_rows_and_errors():
    traces, labels = make_world(60)
    for labeled, message in (
        (with_variants([traces.take(slice(5))], labels[:5]), "there are 5"),
        (with_variants([traces], traces.probabilities.argmax(axis=1)), "not trained on"),
    ):
        with pytest.raises(InputError, match=message):
            replay(labeled, ["gini"], 0.1, repeats=2, seed=0, hidden=iter)
