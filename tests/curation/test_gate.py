import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.curation.gate.guard import judge_on_test_rows
from deepstate.curation.gate.traffic import Traffic
from deepstate.curation.gate.verdict import paired_change
from deepstate.curation.judge import judge_on_traffic
from deepstate.curation.measure import wilson
from deepstate.curation.options import GateOptions
from deepstate.reports.statistics import drift
from deepstate.workspace.params import parse_settings
from deepstate.workspace.settings import with_teacher

ROWS = 1000


def predictions(wrong_before=(), wrong_after=()):
    """Ten classes of 100 rows, followed by one variant of each row."""
    places = np.arange(2 * ROWS)
    label = pd.Series(places % ROWS // 100).astype(str)
    return pd.DataFrame(
        {
            "label": label,
            "parent": places % ROWS,
            "clean": places < ROWS,
            "before": label.mask(np.isin(places, wrong_before), "other"),
            "after": label.mask(np.isin(places, wrong_after), "other"),
        }
    )


MENDED = range(ROWS, 2 * ROWS, 3)


def judge(*arguments):
    return judge_on_test_rows(*arguments).to_json()


def failed(verdict):
    return [check["reason"] for check in verdict["checks"] if not check["passed"]]


def test_a_better_model_is_promoted_and_an_equal_one_is_not():
    assert judge(predictions(MENDED), GateOptions(), [])["promoted"]
    assert not judge(predictions(), GateOptions(), [])["promoted"]


def test_a_gain_on_variants_does_not_excuse_a_fall_on_clean_rows():
    [reason] = failed(judge(predictions(MENDED, range(0, ROWS, 50)), GateOptions(), []))
    assert reason.startswith("clean accuracy changes by -2.0")


def test_one_class_may_not_pay_for_the_others():
    [reason] = failed(judge(predictions(MENDED, range(1200, 1300)), GateOptions(), []))
    assert reason.startswith('class "2"')


def test_a_significant_gain_can_be_demanded():
    slight = predictions([1001, 1102, 1203], [1304, 1405])
    assert judge(slight, GateOptions(), [])["promoted"]
    assert "too unsure" in failed(judge(slight, GateOptions(min_gain=0), []))[0]


def test_a_new_class_needs_no_gain_but_keeps_to_the_limits():
    assert judge(predictions(), GateOptions(), ["new"])["promoted"]
    assert not judge(predictions([], range(0, ROWS, 20)), GateOptions(), ["new"])["promoted"]


def on_traffic(wrong_before, wrong_after, test=None, labeled=20, rare=0, **values):
    """400 rows of traffic, the first `rare` of class "b". The last `labeled` have labels."""
    places = np.arange(400)
    truth = (places < rare).astype(int)
    before, after = (truth ^ np.isin(places, wrong) for wrong in (wrong_before, wrong_after))
    known = places >= 400 - labeled
    traffic = Traffic(["a", "b"], np.eye(2)[truth], known, np.ones(400), before, after, truth)
    paths = {"labeled": {"path": "."}, "pool": {"path": "."}}
    settings = parse_settings(with_teacher(paths | values), "test")
    return judge_on_traffic(traffic, predictions() if test is None else test, settings, 0)


def test_traffic_decides_though_the_test_rows_show_nothing():
    better = on_traffic(range(40), range(8))
    assert better.promoted and better.changes["traffic"].mean == pytest.approx(0.08)
    assert 'It gains most on "a"' in better.summary
    assert not on_traffic(range(8), range(40), predictions(MENDED)).promoted


def test_a_gain_on_traffic_excuses_only_as_much_forgetting():
    forgetful = predictions([], range(0, ROWS, 10))
    assert on_traffic(range(80), [], forgetful).promoted
    [reason] = failed(on_traffic(range(8), [], forgetful).to_json())
    assert "a clear fall of more than 3.0 points" in reason


def test_the_gate_follows_the_metric():
    finds_the_rare = {"wrong_before": range(12), "wrong_after": range(100, 116), "rare": 12}
    assert not on_traffic(**finds_the_rare).promoted
    assert on_traffic(**finds_the_rare, metric="macro_f1").promoted
    assert on_traffic(**finds_the_rare, metric={"name": "recall", "classes": ["b"]}).promoted


def test_with_no_test_rows_it_judges_once_there_are_enough_labels():
    none = predictions().head(0)
    assert "cannot be judged yet" in on_traffic([], range(40), none, labeled=29).summary
    assert not on_traffic([], range(40), none, labeled=30).promoted


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_agrees_with_scipy(trials, share):
    from scipy.stats import binomtest

    hits = round(share * trials)
    assert np.allclose(wilson(hits, trials), binomtest(hits, trials).proportion_ci(method="wilson"))


def test_the_paired_interval_covers_the_truth():
    rng = np.random.default_rng(0)
    draws = rng.choice([-1, 0, 1], size=(2000, 200), p=[0.02, 0.93, 0.05])
    covered = [(c := paired_change(gains, 0.95)).low <= 0.03 <= c.high for gains in draws]
    assert 0.94 <= np.mean(covered) <= 0.98


def test_drift_is_seen_when_there_is_some():
    rng = np.random.default_rng(0)

    def outputs(top):
        return rng.integers(0, 3, 800), rng.uniform(0.4, top, 800)

    assert not drift(outputs(1), outputs(1), list("abc"))["drifted"]
    assert drift(outputs(1), outputs(0.8), list("abc"))["drifted"]
