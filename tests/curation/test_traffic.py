"""Repeats and time in a round, around models that only answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from deepstate.curation.insights.by_class import recall
from deepstate.curation.measure import (
    UNKNOWN,
    Guesses,
    Sample,
    draw_sample,
    measure,
    proportional_chances,
    systematic,
)
from deepstate.curation.pick import PoolTraces
from deepstate.curation.teacher import fit_teacher
from deepstate.curation.traffic import Traffic, ages_of
from deepstate.selection.traces import Traces
from tests.curation.test_gate import TRUTH, round_around, wrong_on
from tests.curation.test_teacher import points
from tests.support.workspaces import WORDS

ROWS = 2000


def zipf_log(rng, exponent):
    counts = np.ceil(ROWS / rng.permutation(np.arange(1, ROWS + 1)) ** exponent)
    risk = rng.beta(0.3, 1.5, ROWS)
    # Some errors are of a kind that the risk knows nothing of.
    wrong = (rng.random(ROWS) < risk) | (rng.random(ROWS) < 0.04)
    return counts, Guesses(np.zeros(ROWS, int), risk), wrong.astype(int)


def coverage(draw, count, exponent, draws=150):
    rng, held, widths = np.random.default_rng(0), [], []
    for _ in range(draws):
        counts, guesses, truth = zipf_log(rng, exponent)
        rows, inclusion = draw(guesses, counts, count, rng)
        drawn = np.isin(np.arange(ROWS), rows)
        sample = Sample(np.where(drawn, truth, UNKNOWN), drawn, inclusion, counts=counts)
        found = measure(guesses, sample)
        held.append(found.low <= counts @ truth / counts.sum() <= found.high)
        widths.append(found.high - found.low)
    return np.mean(held), np.mean(widths)


def by_risk(guesses, counts, count, rng):
    return draw_sample(guesses, counts > 0, count, rng, counts=counts)


def by_count(guesses, counts, count, rng):
    inclusion = proportional_chances(counts, counts > 0, count)
    return systematic(rng.permutation(ROWS), inclusion, count, rng), inclusion


def before_the_repeats_came(guesses, counts, count, rng):
    return rng.choice(ROWS, count, replace=False), np.full(ROWS, count / ROWS)


@pytest.mark.parametrize(
    ("draw", "count", "exponent", "widest"),
    [
        (by_risk, 100, 1.0, 0.15),
        (by_risk, 100, 1.5, 0.15),
        (by_count, 15, 1.0, 0.45),
        (before_the_repeats_came, 100, 1.0, 0.7),
    ],
)
def test_the_interval_holds_the_error_on_a_log_that_follows_zipfs_law(
    draw, count, exponent, widest
):
    held, width = coverage(draw, count, exponent)
    assert held >= 0.93 and width < widest


def test_recall_weighs_a_row_by_its_count():
    labels, everyone = np.zeros(20, int), np.ones(20, bool)
    sample = Sample(labels, everyone, np.ones(20), counts=np.append(81.0, np.ones(19)))
    assert recall(np.append(1, labels[1:]), sample, 0, 0.05).interval.estimate == 0.19


def with_traffic(round_, repeats=(), old=(), retired=(), labeled=None):
    """Each pool row occurs once, and those in `repeats` again."""
    size = len(round_.data.pool.ids)
    rows = np.append(np.arange(size), repeats).astype(int)
    ages = np.isin(rows, old).astype(float)
    traffic = Traffic(size, rows, ages, ~np.isin(rows, retired), labeled)
    return replace(round_, data=replace(round_.data, occurrences=traffic))


def batch_of(round_):
    def traces(rows):
        chances = round_.served.model.predict(rows).astype(np.float32)
        top, ones = chances.max(axis=1, keepdims=True), np.ones(len(rows), np.int32)
        labels = chances.argmax(axis=1, keepdims=True).astype(np.int32)
        return Traces(chances, ones, chances, labels, top, top, 0 * top, labels[:, :0])

    data = round_.data
    live = data.pool.take(data.traffic.traced(data.pool.parents))
    given = PoolTraces([traces(live)], traces(data.split("validation")), traced=False)
    return round_.pick(given, data.pool_labels.isna().to_numpy())


def test_a_frequent_row_is_picked_and_not_held_out():
    round_ = with_traffic(round_around(0.2, select={"budget": 30}), [300] * 400)
    picks = batch_of(round_).picks.set_index("candidate")
    assert len(picks) == 30 and picks.index.is_unique
    assert picks.loc[300, "purpose"] == "frequent" and "40." in picks.loc[300, "reason"]


def test_picks_are_of_the_newest_rows_and_nothing_is_of_retired_ones():
    round_ = round_around(0.2, select={"budget": 30, "random_share": 0.5})
    round_ = with_traffic(round_, old=range(400), retired=range(200))
    picks = batch_of(round_).picks
    assert picks["candidate"].min() >= 200
    assert picks["candidate"][picks["purpose"] == "strategy"].min() >= 400
    table = round_.training_set().rows.table
    assert table["number"][table["role"] == "guess"].min() >= 200
    assert (table["role"] == "pool").sum() == 16


@pytest.mark.parametrize("origin", ["pool", "first file"])
def test_a_model_that_breaks_a_frequent_labeled_row_is_refused(origin):
    round_, candidate = round_around(0.2), wrong_on(0.05, 2)
    data, size = round_.data, len(round_.data.pool.ids)
    rows = data.rows(data.trainable) if origin == "pool" else data.split("train")
    place = rows.table["text"].map(round_.served.model.told).eq(rows.table["label"]).argmax()
    text = rows.table["text"][place]
    candidate.model.told[text] = next(name for name in WORDS if name != TRUTH[text])
    assert round_.judge(candidate).promoted

    number = data.trainable[place] if origin == "pool" else size
    round_ = with_traffic(round_, [number] * 400, labeled=rows.take([place]))
    judged = round_.judge(candidate).candidate
    assert judged.outcome == "worse"
    # It loses two fifths of traffic, and mends 15 points of the rest.
    assert judged.changes["traffic"].mean == pytest.approx(-0.4 + 0.6 * 0.15, abs=0.05)
    gathered = round_.training_set()
    own = gathered.weights[gathered.rows.table["text"] == text]
    assert own.item() == gathered.weights.max()


@pytest.mark.parametrize("moves", [True, False])
def test_labels_go_stale_only_where_a_class_changes_its_meaning(moves):
    rng = np.random.default_rng(0)
    x, ages = (
        rng.normal(size=(800, 4)),
        np.repeat([1, 0.75, 0.5, 0.25, 0, 0], [200, *[60] * 4, 360]),
    )
    labels = (x[:, 0] > 0) ^ (moves & (ages < 0.3) & (x[:, 1] > -0.5))
    features, known = points(x), slice(440)
    taught = features.take(known), labels[known].astype(int), 2, ages[known] < 1

    def accuracy(teacher):
        return np.mean(teacher.scores(features.take(slice(440, None))).argmax(1) == labels[440:])

    teacher = fit_teacher(*taught, ages=ages[known])
    assert (teacher.ageing > 0) == moves
    assert accuracy(teacher) >= accuracy(fit_teacher(*taught)) + 0.15 * moves


def test_stale_test_rows_lose_their_say():
    round_ = round_around(0.2)
    data, ids = round_.data, round_.data.pool.ids
    turned = dict(zip(WORDS, np.roll(list(WORDS), 1), strict=True))
    truth = data.pool.take(np.arange(240)).table["text"].map(TRUTH)
    labels = dict(zip(ids, truth.mask(truth.index >= 80, truth.map(turned)), strict=False))
    data = replace(data, labels=labels, held_out={}, answers=data.answers[:0])
    round_ = with_traffic(replace(round_, data=data), old=range(80))
    candidate = wrong_on(0, 2, dict.fromkeys(data.rows(np.arange(200)).table["digest"], "").items())
    candidate.model.told.update(pd.Series(TRUTH).map(turned))
    assert round_.view.likeness < 0.1 and round_.judge(candidate).promoted
    gathered = round_.training_set()
    first = gathered.rows.table["role"] == "training"
    assert gathered.weights[first].sum() < 0.05 * gathered.weights.sum()


def test_ages_count_arrivals_and_follow_the_order_of_times():
    arrivals = np.array([1, 1, 1, 1, 4, 4])
    assert ages_of(arrivals, arrivals).tolist() == [1, 1, 1, 1, 0, 0]
    assert ages_of(arrivals, np.array([-1e9, 2, 3, 4, 5, 6])).tolist() == [
        1.75,
        1.5,
        1.25,
        1,
        0.5,
        0,
    ]
