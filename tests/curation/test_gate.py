"""The gate, around models that only answer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.benchmark.field.rounds import answered, begin, one_labeler
from deepstate.curation.data import Trained
from deepstate.curation.gate.evidence import NO_LABEL, Evidence
from deepstate.curation.gate.judge import weigh
from deepstate.curation.gate.verdict import paired_change
from deepstate.curation.measure import wilson
from deepstate.curation.multi_label.gate import CellEvidence
from deepstate.curation.pick import PoolTraces
from deepstate.curation.round import Round
from deepstate.datasets.content import make_rows
from deepstate.selection.traces import blank_traces
from deepstate.workspace.params import parse_settings
from tests.support.workspaces import WORDS, texts


def settings(**values):
    paths = {"labeled": {"path": "."}, "pool": {"path": "."}, "augment": {"variants": 0}}
    return parse_settings(paths | values, "test")


def evidence(mended, broken, unlabeled=0, guess=0.0, rows=400):
    """The models differ on the first rows, where the old one says "a" and the new one "b"."""
    places = np.arange(rows)
    labels = np.select([places < mended, places < mended + broken], [1, 0], NO_LABEL)
    after = (places < mended + broken + unlabeled).astype(int)
    trust = (labels != NO_LABEL).astype(float)
    return Evidence(["a", "b"], after * 0, after, labels, trust, np.ones(rows), guess * after)


@pytest.mark.parametrize(
    ("found", "outcome"),
    [
        (evidence(20, 4), "better"),
        (evidence(4, 20), "worse"),
        (evidence(10, 10), "undecided"),
        (evidence(0, 0), "undecided"),
        (evidence(0, 0, unlabeled=40, guess=2), "better"),
        (evidence(0, 0, unlabeled=40, guess=-1.5), "undecided"),
        # Guesses never decide against labels.
        (evidence(8, 1, unlabeled=25, guess=-2.5), "better"),
        (evidence(1, 9, unlabeled=200, guess=2.5), "worse"),
        (evidence(0, 3, unlabeled=200, guess=2.5), "undecided"),
    ],
)
def test_the_three_verdicts(found, outcome):
    assert weigh(found, settings(), 0)[0] == outcome


def test_a_batch_cannot_outvote_the_earlier_labels_that_it_contradicts():
    swapped = evidence(12, 4, unlabeled=60, guess=-2)
    assert weigh(swapped, settings(), 0)[0] == "better"
    swapped = replace(swapped, is_of_batch=swapped.mended)
    outcome, change = weigh(swapped, settings(), 0)
    assert outcome == "undecided" and change.mean < 0
    # With no other label against it, guesses do not overrule the batch.
    first = evidence(8, 1, unlabeled=25, guess=-2.5)
    assert weigh(replace(first, is_of_batch=first.labels >= 0), settings(), 0)[0] == "better"


@pytest.mark.parametrize(("said", "outcome"), [(0, "better"), (1, "undecided")])
def test_a_batch_that_faults_both_models_where_earlier_labels_did_not(said, outcome):
    found, places = evidence(6, 0), np.arange(400)
    labels = np.select([places < 6, places < 14, places < 30], [1, said, 0], NO_LABEL)
    found = replace(found, labels=labels, trust=1.0 * (labels >= 0), is_of_batch=places < 14)
    assert weigh(found, settings(), 0)[0] == outcome


def test_a_careless_batch_earns_its_model_no_benefit_of_the_doubt():
    open_case = evidence(0, 0, unlabeled=10, guess=-0.3)
    assert weigh(open_case, settings(), 0)[0] == "better"
    assert weigh(replace(open_case, care=0.4, usual_care=0.4), settings(), 0)[0] == "undecided"


def test_after_a_lapse_only_labels_pass_a_model():
    guessed, proven = evidence(0, 0, unlabeled=40, guess=2), evidence(20, 4)
    assert weigh(replace(guessed, care=0.85, usual_care=0.85), settings(), 0)[0] == "better"
    assert weigh(replace(guessed, care=0.85), settings(), 0)[0] == "undecided"
    assert weigh(replace(proven, care=0.85), settings(), 0)[0] == "better"
    assert weigh(replace(evidence(2, 0), care=0.85), settings(), 0)[0] == "undecided"


@pytest.mark.parametrize(
    ("size", "mended", "guess", "outcome"),
    [
        (30, 0, -1, "undecided"),
        (30, 0, -0.2, "undecided"),
        (30, 0, 0, "better"),
        (200, 0, -1, "better"),
        (30, 8, -1, "better"),
    ],
)
def test_guesses_pass_no_model_that_empties_a_class_against_them(size, mended, guess, outcome):
    found = evidence(mended, 0, unlabeled=28 - mended, guess=guess)
    is_other = np.arange(400) >= size
    before, after = (np.where(is_other, 2, given) for given in (found.before, found.after))
    found = replace(found, classes=["a", "b", "c"], before=before, after=after)
    assert weigh(found, settings(), 0)[0] == outcome


@pytest.mark.parametrize(("own", "outcome"), [(8, "undecided"), (2, "better")])
def test_a_batch_does_not_vouch_for_the_class_that_its_model_empties(own, outcome):
    found, places = evidence(8, 0, unlabeled=20, guess=-1), np.arange(400)
    before, after = (np.where(places >= 30, 2, given) for given in (found.before, found.after))
    found = replace(found, classes=["a", "b", "c"], before=before, after=after)
    assert weigh(replace(found, is_of_batch=places < own), settings(), 0)[0] == outcome


def test_a_significant_gain_can_be_demanded():
    slight = evidence(7, 3)
    assert weigh(slight, settings(), 0)[0] == "better"
    assert weigh(slight, settings(gate={"min_gain": 0}), 0)[0] == "undecided"


def test_the_gate_follows_the_metric():
    places = np.arange(400)
    labels, after = (places < 12).astype(int), (places < 40).astype(int)
    found = Evidence(["a", "b"], labels * 0, after, labels, np.ones(400), np.ones(400))
    assert weigh(found, settings(), 0)[0] == "worse"
    assert weigh(found, settings(metric="macro_f1"), 0)[0] == "better"
    assert weigh(found, settings(metric={"name": "recall", "classes": ["b"]}), 0)[0] == "better"


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_one_label_does_not_make_a_sure_figure(metric):
    places = np.arange(30)
    labels = (places < 1).astype(int)
    found = Evidence(["a", "b"], labels * 0, labels, labels, np.ones(30), np.ones(30))
    change = weigh(found, settings(metric=metric), 0)[1]
    assert change.low <= 0 < change.mean


def test_the_interval_holds_the_gain_where_a_small_sample_often_misses_the_losses():
    rng, held = np.random.default_rng(0), []
    for mended, broken, _ in rng.multinomial(30, [0.02, 0.04, 0.94], size=40):
        change = weigh(replace(evidence(mended, broken, rows=30), guesses=None), settings(), 0)[1]
        held.append(change.low <= -0.02 <= change.high)
    assert np.mean(held) >= 0.9


def test_a_model_three_points_worse_seldom_passes_whatever_the_guesses_say():
    mended = np.random.default_rng(0).binomial(60, 0.35, size=40)
    verdicts = [weigh(evidence(n, 60 - n, rows=600, guess=1), settings(), 0)[0] for n in mended]
    assert verdicts.count("better") <= 2


@dataclass
class Answering:
    """Gives each text the class that it was told."""

    told: dict
    classes = list(WORDS)  # noqa: RUF012
    multi_label = None

    def predict(self, rows, device="auto"):
        labels = rows.table["text"].map(self.told).to_numpy(object)
        return 0.05 + 0.85 * (labels[:, None] == np.array(self.classes, object))


FIRST, POOL = texts(450, 0, "l"), texts(600, 1, "p")
TRUTH = {text: label for _, text, label in FIRST + POOL}


def wrong_on(share, number, labels=()):
    """A model whose errors are among those of any model that has more of them."""
    told = {
        text: list(WORDS)[list(WORDS).index(label) - (n * 7 % 100 < 100 * share)]
        for n, (text, label) in enumerate(TRUTH.items())
    }
    return Trained(number, Answering(told), dict(labels))


def round_around(share, pool_rows=None, **values):
    ids, content, truth = zip(*POOL[:pool_rows], strict=True)
    _, known, labels = zip(*FIRST, strict=True)
    rows = make_rows("text", known, label=labels), make_rows("text", content, id=ids)
    start = begin(*rows, settings(**values), model=wrong_on(share, 0).model)
    batch = pd.DataFrame({"id": ids[:20], "purpose": ["random"] * 4 + ["strategy"] * 16})
    data = answered(start, batch, one_labeler(dict(zip(ids, truth, strict=True))))
    return Round(2, start.served, data, settings(**values))


def test_test_rows_count_in_full_where_traffic_is_like_them():
    round_ = round_around(0.2)
    verdict = round_.judge(wrong_on(0.1, 2))
    assert round_.view.likeness > 0.8 and verdict.promoted
    assert verdict.candidate.broken == 0 < verdict.candidate.mended
    assert f"mends {verdict.candidate.mended} and breaks 0" in verdict.summary
    assert round_.judge(wrong_on(0.3, 2)).candidate.outcome == "worse"


def test_the_teacher_leaves_the_rows_that_the_gate_samples_unless_it_needs_them():
    def probe_rows_picked(budget):
        round_ = round_around(0.2, select={"budget": budget, "random_share": 0})
        traces = PoolTraces(
            [blank_traces(600)], blank_traces(len(round_.data.split("validation"))), False
        )
        picks = round_.pick(traces, round_.data.pool_labels.isna().to_numpy()).picks
        assert len(picks) == budget
        return picks["candidate"].isin(round_.view.numbers[round_.view.is_probe]).sum()

    assert probe_rows_picked(300) == 0 < probe_rows_picked(570)


def test_no_model_is_judged_on_a_row_that_it_learnt_under_a_label_since_set_aside():
    round_ = round_around(0.2)
    probed = round_.view.pool.rows.table["digest"][round_.view.is_probe]
    learnt = wrong_on(0.1, 2, dict.fromkeys(probed[:10], "music"))
    judged = round_._contest(round_.served, learnt).table["digest"]
    assert probed.isin(judged).tolist() == [False] * 10 + [True] * (len(probed) - 10)


def test_an_emptied_class_shows_on_a_pool_too_small_to_sample():
    round_ = round_around(0, pool_rows=50)
    one, other = list(WORDS)[:2]
    told = {text: other if label == one else label for text, label in TRUTH.items()}
    for model, is_emptied in ((Answering(told), True), (wrong_on(0.3, 2).model, False)):
        contest = round_._contest(round_.served, Trained(2, model, {}))
        assert replace(contest.evidence, guesses=contest.guesses()).empties_a_class == is_emptied


def test_the_batch_under_judgment_shapes_no_guess():
    round_, candidate = round_around(0.2), wrong_on(0.25, 2)
    picked = round_.data.answers.iloc[4:].assign(label="music")
    spoiled = replace(
        round_.data,
        labels={**round_.data.labels, **dict.fromkeys(picked["id"], "music")},
        answers=pd.concat([round_.data.answers.iloc[:4], picked]),
    )
    guesses = [
        one._contest(one.served, candidate).guesses()
        for one in (round_, replace(round_, data=spoiled))
    ]
    np.testing.assert_array_equal(*guesses)


def test_a_model_that_breaks_a_row_that_must_pass_is_refused():
    round_, candidate = round_around(0.2), wrong_on(0.05, 2)
    text = next(text for text, label in TRUTH.items() if round_.served.model.told[text] == label)
    rows = make_rows("text", [text], label=[TRUTH[text]])
    assert round_.judge(candidate, must_pass=rows).promoted
    candidate.model.told[text] = next(name for name in WORDS if name != TRUTH[text])
    verdict = round_.judge(candidate, must_pass=rows)
    assert not verdict.promoted and "breaks 1 of the 1 rows that must pass" in verdict.summary


def test_failed_training_shows_where_the_test_rows_have_no_say():
    round_ = round_around(0.2)
    round_.__dict__["view"] = replace(round_.view, likeness=0.0)
    verdict = round_.judge(wrong_on(0.7, 2))
    assert verdict.candidate.outcome == "worse"
    assert "on the labels that it trained on" in verdict.summary


def test_a_better_model_waits_for_approval():
    verdict = round_around(0.2, gate={"approval": True}).judge(wrong_on(0.1, 2))
    assert (verdict.better, verdict.promotes) == (2, None)
    assert "deepstate promote 2" in verdict.summary


def test_a_waiting_model_is_promoted_when_the_new_one_fails():
    verdict = round_around(0.2).judge("The loss is not finite.", waiting=wrong_on(0.1, 1))
    assert (verdict.promoted, verdict.promotes) == (False, 1)


def test_a_served_model_that_proves_worse_names_the_rollback():
    round_ = round_around(0.3)
    assert "deepstate rollback 5" in round_.judge(None, replaced=wrong_on(0.1, 5)).regression
    assert round_.judge(None, replaced=wrong_on(0.4, 5)).regression is None


def test_picks_where_the_served_model_fails_name_no_rollback():
    round_, replaced = round_around(0.1), wrong_on(0.4, 5)
    round_.__dict__["view"] = replace(round_.view, likeness=0.0)
    for _, text, label in POOL[4:20]:
        replaced.model.told[text] = label
        round_.served.model.told[text] = next(name for name in WORDS if name != label)
    assert round_.judge(None, replaced=replaced).regression is None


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


@pytest.mark.parametrize(("before", "is_emptied"), [(1, True), (0, False)])
def test_with_several_labels_only_a_class_that_is_taken_away_is_emptied(before, is_emptied):
    cells = np.arange(60)
    is_changed = cells < 10
    found = CellEvidence(
        classes=["a", "b"],
        before=np.where(is_changed, before, 1),
        after=np.where(is_changed, 1 - before, 1),
        labels=np.full(60, NO_LABEL),
        trust=np.zeros(60),
        weights=np.ones(60),
        guesses=-1.0 * is_changed,
        rows=cells,
        columns=(cells >= 12).astype(int),
        row_weights=np.ones(60),
    )
    assert found.empties_a_class == is_emptied
