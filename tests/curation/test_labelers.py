"""Estimating labelers, on rows that are as hard for the teacher as picked ones are."""

import numpy as np
import pandas as pd
import pytest

from deepstate.curation.labelers import weigh_answers
from deepstate.curation.measure import UNKNOWN, Guesses, Sample, measure

CLASSES = [f"class {number}" for number in range(10)]


def answers_of(accuracies, seed, rows=300, hard=0.4):
    """One answer a row. The teacher is calibrated, and wrong on over a third of the rows."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rows, 10)) / hard
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    person = np.arange(rows) % len(accuracies)
    is_right = rng.random(rows) < np.array(accuracies)[person]
    given = np.where(is_right, truth, (truth + rng.integers(1, 10, rows)) % 10)
    table = {"id": range(rows), "labeler": person.astype(str), "label": np.array(CLASSES)[given]}
    return pd.DataFrame(table).assign(round=np.arange(rows) * 3 // rows), logits, truth


@pytest.mark.parametrize("seed", range(5))
def test_the_careless_person_is_named_and_the_careful_ones_are_not(seed):
    answers, logits, truth = answers_of([0.95, 0.95, 0.5], seed)
    found = weigh_answers(answers, logits, CLASSES, 1)
    assert [one.is_worse for one in found.people] == [False, False, True]
    assert found.people[2].low < 0.55 and found.people[2].high < found.people[0].accuracy
    careless = found.answers[answers["labeler"] == "2"]
    is_right = careless["label"] == np.array(CLASSES)[truth[careless["id"]]]
    assert careless["trust"][is_right].mean() > careless["trust"][~is_right].mean() + 0.3


def test_hard_rows_do_not_make_a_good_labeler_look_bad():
    easy, easy_logits, _ = answers_of([1], 0, hard=0.15)
    hard, hard_logits, _ = answers_of([1], 1, hard=0.8)
    answers = pd.concat([easy, hard.assign(labeler="hard", id=hard["id"] + 300)], ignore_index=True)
    found = weigh_answers(answers, np.vstack([easy_logits, hard_logits]), CLASSES, 1)
    assert all(one.high == 1 and not one.is_worse for one in found.people)
    assert (found.answers["trust"] == 1).all()


def test_one_shuffled_round_counts_for_little_and_the_others_in_full():
    answers, logits, _ = answers_of([1], 0)
    spoiled = answers["round"] == 1
    answers.loc[spoiled, "label"] = np.random.default_rng(0).permutation(answers["label"][spoiled])
    found = weigh_answers(answers, logits, CLASSES, 1)
    trust = found.answers["trust"]
    assert found.people[0].low < 0.7 < found.people[0].high < 0.9
    assert trust[spoiled].mean() < 0.25 and (trust[~spoiled] == 1).all()


def test_a_persons_confusion_is_named():
    answers, logits, _ = answers_of([1, 1], 0, rows=600, hard=0.2)
    confused = (answers["labeler"] == "1") & answers["label"].isin(CLASSES[:3])
    answers.loc[confused, "label"] = CLASSES[9]
    careful, other = weigh_answers(answers, logits, CLASSES, 1).people
    assert {(slip.truth, slip.answer) for slip in other.confusions} == {
        (name, CLASSES[9]) for name in CLASSES[:3]
    }
    assert not careful.confusions


def test_overlap_settles_a_row_for_the_better_labeler():
    answers, logits, truth = answers_of([0.4], 0)
    second = answers.assign(labeler="careful", label=np.array(CLASSES)[truth])
    both = pd.concat([answers, second], ignore_index=True)
    settled = weigh_answers(both, np.vstack([logits, logits]), CLASSES, 1).settled(answers)
    assert (settled == second["label"]).mean() > 0.95


def test_the_field_error_is_not_raised_by_the_labelers_mistakes():
    rng, rows, held, estimates = np.random.default_rng(0), 4000, [], []
    guesses = Guesses(rng.integers(10, size=rows), np.full(rows, 0.1))
    truth = (guesses.classes + (np.arange(rows) < 400)) % 10
    for _ in range(100):
        accuracy, drawn = rng.choice([0.95, 0.95, 0.5], rows), rng.random(rows) < 0.05
        slipped = (truth + rng.integers(1, 10, rows)) % 10
        labels = np.where(drawn, np.where(rng.random(rows) < accuracy, truth, slipped), UNKNOWN)
        found = measure(guesses, Sample(labels, drawn, np.full(rows, 0.05), accuracy))
        held.append(found.low <= 0.1 <= found.high)
        estimates.append(found.estimate)
    # Taken as true, these labels would give 0.28.
    assert np.mean(held) >= 0.93 and abs(np.mean(estimates) - 0.1) < 0.05
