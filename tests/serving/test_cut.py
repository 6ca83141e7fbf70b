"""The cut, by simulation: models of known quality, whose true precision at any cut is known."""

import numpy as np
import pytest

from deepstate.models import confidence
from deepstate.serving.cut import Guessed, choose_cut

PRECISION = 0.95


def guessed(rng, rows, mean=3.0, slope=0.7, level=-0.3):
    """A model that is surer than it should be. `right` is drawn by `level` and `slope`."""
    logits = rng.normal(mean, 2.5, rows)
    right = rng.random(rows) < 1 / (1 + np.exp(-(level + slope * logits)))
    return Guessed(1 / (1 + np.exp(-logits)), rng.uniform(0.5, 1, rows), np.ones(rows), right)


def outcome(seed, labels, **model):
    """The promise, and on future rows: the precision, the share answered, and the best share."""
    rng = np.random.default_rng(seed)
    # The rows that came labeled are easier than traffic.
    given = guessed(rng, 200, **model | {"level": 0.5})
    traffic, sample, future = (guessed(rng, rows, **model) for rows in (1000, labels, 10_000))
    stored, promise = choose_cut(PRECISION, traffic, given, sample, familiarity=0)
    sure = confidence.calibrated(stored, future.chances, future.familiar)
    answered = sure >= stored["cut"]
    running = np.cumsum(future.right[np.argsort(-future.chances)]) / np.arange(1, 10_001)
    best = np.flatnonzero(running >= PRECISION).max(initial=0) / 10_000
    gap = abs(sure.mean() - future.right.mean())
    return promise, future.right[answered].mean(), answered.mean(), best, gap


@pytest.mark.parametrize(("labels", "mean"), [(3000, 4.0), (600, 5.5), (200, 7.0)])
def test_a_promise_that_is_shown_holds_and_most_is_answered(labels, mean):
    runs = [outcome(seed, labels, mean=mean) for seed in range(60)]
    held = [precision >= PRECISION for promise, precision, *_ in runs if promise.shown]
    assert len(held) >= 15
    assert np.mean(held) >= 0.9
    assert np.mean([share / best for _, _, share, best, _ in runs]) >= 0.85
    assert all(abs(promise.share_answered - share) < 0.06 for promise, _, share, *_ in runs)
    assert np.mean([gap for *_, gap in runs]) < 0.02


def test_few_labels_give_an_estimate_and_the_count_that_would_show_it():
    runs = [outcome(seed, 60, mean=5.5) for seed in range(30)]
    assert not any(promise.shown for promise, *_ in runs)
    assert np.median([precision for _, precision, *_ in runs]) > PRECISION - 0.01
    needed = 60 + int(np.median([promise.labels_needed for promise, *_ in runs]))
    assert np.mean([outcome(seed, needed, mean=5.5)[0].shown for seed in range(30)]) >= 0.3


def test_a_model_that_cannot_be_so_right_answers_nothing():
    rng = np.random.default_rng(0)
    rows = guessed(rng, 2000, slope=0, level=0)
    stored, promise = choose_cut(PRECISION, rows, guessed(rng, 0), rows, familiarity=0)
    assert (promise.share_answered, promise.shown, promise.labels_needed) == (0, False, None)
    assert (confidence.calibrated(stored, np.ones(1), np.ones(1)) < stored["cut"]).all()


@pytest.mark.parametrize("kind", ["text", "series"])
def test_a_row_unlike_any_class_is_not_answered_however_sure_the_model(kind):
    rng = np.random.default_rng(0)
    guesses = np.arange(600) % 2
    if kind == "text":
        words = [["play", "some", "jazz", "rock", "loud"], ["rain", "sun", "today", "will", "it"]]
        rows = [" ".join(rng.choice(words[guess], 4)) for guess in guesses]
        strange = ["qwerty zxcv", "transfer my money", "?!"]
    else:
        rows = [rng.normal(guess, 1, (rng.integers(20, 40), 2)) for guess in guesses]
        strange = [np.full((30, 2), 9.0), rng.normal(0, 20, (30, 2)), np.zeros((30, 2))]
    profiles = confidence.profiles(rows[:300], guesses[:300], 2)
    familiar = confidence.familiarity(profiles, rows[300:], guesses[300:])
    perfect = Guessed(np.full(300, 0.999), familiar, np.ones(300), np.ones(300, bool))
    stored, promise = choose_cut(PRECISION, perfect, perfect, perfect, familiarity=0.7)
    sure, abstain = confidence.assess(profiles | stored, strange, np.zeros(3, int), np.ones(3))
    assert promise.shown
    assert promise.share_answered > 0.97
    assert abstain.all()
    assert sure.max() < 0.5
