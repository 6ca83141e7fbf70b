from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from deepstate.selection.calibration.logistic import fit_logistic
from deepstate.selection.calibration.ranker import calibrate
from deepstate.selection.choose import Candidates, Labeled, choose
from deepstate.selection.features import trace_features
from deepstate.selection.request import with_variants
from deepstate.selection.strategies.auto import _average_precision
from deepstate.selection.strategies.uncertainty import gini
from deepstate.selection.traces import concat_traces
from tests.selection.world import make_labeled, make_world

POOL, TRUTH = make_world(3000)
WRONG = POOL.probabilities.argmax(axis=1) != TRUTH
CANDIDATES = Candidates([POOL])
LABELED = make_labeled(1500)


def test_it_finds_the_errors_that_the_model_is_sure_of():
    rates = {
        name: WRONG[choose(CANDIDATES, 300, strategy=name, labeled=LABELED).indices].mean()
        for name in ("calibrated", "gini")
    }
    assert rates["calibrated"] > 0.9
    assert rates["gini"] < 0.7


def test_scores_are_probabilities():
    chances = calibrate(LABELED, CANDIDATES, 0)(POOL)
    for rows in np.array_split(np.argsort(chances), 4):
        assert chances[rows].mean() == pytest.approx(WRONG[rows].mean(), abs=0.09)


@pytest.mark.parametrize("labels", [5, 30, 600])
def test_it_stays_with_gini_when_there_is_little_or_nothing_more_to_learn(labels):
    labeled = make_labeled(labels, blind_spot=False)
    ours = choose(CANDIDATES, 300, strategy="calibrated", labeled=labeled)
    assert len(set(ours.indices) & set(choose(CANDIDATES, 300, strategy="gini").indices)) > 270


def test_without_errors_the_order_is_ginis():
    traces = LABELED.traces.take(slice(200))
    faultless = Labeled(traces, traces.probabilities.argmax(axis=1), np.arange(200))
    picked = choose(CANDIDATES, 50, labeled=faultless)
    assert (picked.strategy, "only 0 errors" in picked.explanation) == ("gini", True)
    ours = choose(CANDIDATES, 50, strategy="calibrated", labeled=faultless)
    assert len(set(ours.indices) & set(picked.indices)) >= 48


def test_a_pool_unlike_the_labeled_rows_lowers_the_trust():
    strange = replace(POOL, states=POOL.states + np.float32([0, 0, 0, 0, 4, 0]))
    near, far = (calibrate(LABELED, Candidates([pool]), 0) for pool in (POOL, strange))
    assert (near.novelty < 0.05, near.trust > 0.9) == (True, True)
    assert (far.novelty > 0.5, far.trust < 0.2) == (True, True)


def test_variants_stay_in_their_parents_fold():
    """Else the copies of a row would give its label away, and noise would look learnable."""
    traces, labels = make_world(150, 3, blind_spot=False)
    traces = replace(traces, states=np.random.default_rng(0).normal(size=(150, 60)).astype("f"))
    honest = with_variants([traces] * 5, labels)
    leaky = Labeled(honest.traces, honest.labels, np.arange(750))
    assert calibrate(honest, Candidates([traces]), 0).trust < 0.3
    assert calibrate(leaky, Candidates([traces]), 0).trust > 0.9


def test_wide_states_and_more_labels_than_it_needs(monkeypatch):
    monkeypatch.setattr("deepstate.selection.calibration.ranker.MOST_ROWS", 500)
    labeled, pool = make_labeled(700), POOL.take(slice(500))
    wide = [replace(t, states=np.tile(t.states, 100)) for t in (labeled.traces, pool)]
    picked = choose(Candidates([wide[1]]), 40, labeled=replace(labeled, traces=wide[0]))
    assert "from 500 labeled rows" in picked.explanation
    assert WRONG[picked.indices].mean() > 0.8


def test_features_do_not_depend_on_padding():
    short = POOL.take(slice(20))
    padded = concat_traces([short, make_world(1, steps=40)[0]])
    assert trace_features(padded)[:20] == pytest.approx(trace_features(short), abs=1e-5)


def test_auto_takes_another_ranking_only_when_it_is_clearly_better():
    plain = make_labeled(400, blind_spot=False)
    assert choose(CANDIDATES, 9, labeled=plain).strategy == "gini"
    assert choose(CANDIDATES, 9, labeled=LABELED).strategy == "calibrated"


def test_without_labels_calibrated_says_that_gini_picked(caplog):
    picked = choose(CANDIDATES, 5, strategy="calibrated")
    assert (picked.strategy, picked.indices[0]) == ("gini", gini(POOL).argmax())
    assert "no labeled rows" in caplog.text


def test_the_logistic_fit_and_average_precision_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=(300, 4)), rng.random(300)
    targets = design @ [3, -1, 0, 1] + rng.logistic(size=300) > 0
    theirs = LogisticRegression(C=0.5, fit_intercept=False).fit(design, targets, weights)
    ours = fit_logistic(design, targets, weights, np.full(4, 2.0))
    assert ours == pytest.approx(theirs.coef_[0], abs=0.02)
    tied = design[:, 0].round()
    expected = average_precision_score(targets, tied, sample_weight=weights)
    assert _average_precision(tied, targets, weights[None])[0] == pytest.approx(expected)
