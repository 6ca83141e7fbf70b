import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from deepstate.curation.gate.verdict import paired_change
from deepstate.curation.measure import wilson
from deepstate.curation.options import GateOptions
from deepstate.reports.statistics import drift
from deepstate.stages.promote import judge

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
