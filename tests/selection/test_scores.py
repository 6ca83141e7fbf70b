"""The simple strategies, the reasons, the metrics and the settings."""

import math

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from deepstate.selection.choose import Candidates, choose
from deepstate.selection.options import SelectOptions
from deepstate.selection.strategies.uncertainty import entropy, gini, margin
from perf.benchmark.paper.metrics import bug_detection_rate, inclusiveness
from tests.selection.world import make_world, traces_of


def from_steps(*rows):
    steps = np.array(rows, dtype=float)
    return traces_of(steps, np.full(len(rows), steps.shape[1]), np.zeros((len(rows), 2)))


def test_the_three_scores_of_uncertainty():
    traces = from_steps([[0.5, 0.3, 0.2]], [[0, 1, 0]])
    assert gini(traces) == pytest.approx([0.62, 0])
    assert margin(traces) == pytest.approx([0.8, 0])
    assert entropy(traces) == pytest.approx([stats.entropy([0.5, 0.3, 0.2]), 0])


def test_gini_orders_rows_whose_top_probability_rounds_to_one():
    traces = from_steps([[1, 1e-12]], [[1, 1e-9]])
    assert choose(Candidates([traces]), 2, strategy="gini").indices.tolist() == [1, 0]


def test_unsure_steps_are_left_out_but_the_last_never_is():
    cat, dog, unsure = [0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.3, 0.25, 0.45]
    traces = from_steps([cat, cat, unsure, dog, unsure])
    picked = choose(Candidates([traces]), 1, strategy="deepstate", classes=["cat", "dog", "eel"])
    assert picked.scores.tolist() == [13 / 14]
    assert picked.reasons == [
        "changing rate 0.93; predicts eel (45%) over cat (30%); label sequence cat (x2) > dog > eel"
    ]


def test_a_deferred_row_comes_last_unless_its_like_is_not_eligible():
    a, b = [1, 0], [0, 1]
    traces = from_steps([a, b], [a, b], [a, a])
    picked = choose(Candidates([traces]), 3, strategy="deepstate")
    assert (picked.indices.tolist(), "deferred" in picked.reasons[2]) == ([0, 2, 1], True)
    others = Candidates([traces], eligible=np.array([False, True, True]))
    assert choose(others, 3, strategy="deepstate").indices.tolist() == [1, 2]


def test_random_gives_each_parent_the_same_chance():
    candidates = Candidates([make_world(10)[0]], parents=np.array([0] * 9 + [1]))
    firsts = [choose(candidates, 1, strategy="random", seed=n).indices[0] for n in range(200)]
    assert 80 < firsts.count(9) < 120


def test_the_metrics():
    wrong = [True, False, True, True, False]
    assert (bug_detection_rate([0, 1], wrong), inclusiveness([0, 1], wrong)) == (1 / 2, 1 / 3)
    assert math.isnan(bug_detection_rate([], wrong))
    assert math.isnan(inclusiveness([0], [False, False]))


def test_the_settings_keep_counts_and_shares_apart():
    assert [type(SelectOptions(budget=b).budget) for b in (1, 1.0)] == [int, float]
    assert SelectOptions(strategy="mine:score").strategy == "mine:score"
    for bad in ({"budget": 1.5}, {"budget": 0}, {"strategy": "best"}):
        with pytest.raises(ValidationError):
            SelectOptions(**bad)
