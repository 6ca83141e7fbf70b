import numpy as np
import pandas as pd
import pytest

from deepstate.curation.features.space import Features
from deepstate.curation.insights.neighbours import directions
from deepstate.curation.insights.new_classes import find_new_classes
from deepstate.curation.insights.slices import Evidence, find_slices
from deepstate.curation.insights.traits import traits_of
from deepstate.curation.insights.weak_classes import weak_classes
from deepstate.curation.teacher import fit_teacher
from deepstate.datasets.rows import Rows

ROWS = 800
EVERY_TENTH = np.arange(ROWS) % 10 == 0


def texts(marked=(), **columns):
    words = np.random.default_rng(0).integers(60, size=(ROWS, 6))
    own = [
        " ".join(f"w{n}" for n in line) + (" refund" if row in marked else " w0")
        for row, line in enumerate(words)
    ]
    return Rows("text", pd.DataFrame({"text": own, **columns}))


def unspaced(word, letters):
    """Every tenth text holds the word, between random letters."""
    parts = np.random.default_rng(0).choice(list(letters), size=(ROWS, 2, 4))
    own = [(word if n % 10 == 0 else "").join(map("".join, parts[n])) for n in range(ROWS)]
    lengths = [text[: len(word) + 4 + n % 3] for n, text in enumerate(own)]
    return Rows("text", pd.DataFrame({"text": lengths}))


def search(rows, risk, wrong=None, seed=0):
    """With `wrong`, a third of the rows have labels."""
    rng = np.random.default_rng(seed)
    known = rng.random(ROWS) < (0 if wrong is None else 0.33)
    evidence = Evidence(
        np.ones(ROWS, bool), risk, known - 1, known & (False if wrong is None else wrong)
    )
    return find_slices(
        evidence, traits_of(rows, ["a"] * ROWS, 12), directions(rng.normal(size=(ROWS, 8)))
    )


@pytest.mark.parametrize(
    ("rows", "description"),
    [
        (texts(set(range(0, ROWS, 10))), 'Rows that contain "refund"'),
        (unspaced("บัตร", "กขคงจฉชซดถทนปผฝพฟมยลวสหอ"), 'Rows that contain "บัตร"'),
        (unspaced("退款", "我的卡在哪里什么时候到账为"), 'Rows that contain "退款"'),
        (texts(source=np.where(EVERY_TENTH, "b.csv", "a.csv")), 'Rows that come from "b.csv"'),
        (texts(group=(np.arange(ROWS) % 10).astype(str)), 'Rows that are in the group "0"'),
    ],
)
def test_the_teachers_doubt_finds_a_slice_and_names_it(rows, description):
    (found,) = search(rows, np.where(EVERY_TENTH, 0.7, 0.05))
    assert found.description == description
    assert set(found.rows) == set(np.flatnonzero(EVERY_TENTH))
    assert not found.confirmed and found.error.low < 0.7 < found.error.high


def test_labels_find_what_the_teacher_misses():
    values = np.random.default_rng(1).normal(size=(ROWS, 20, 2)) + EVERY_TENTH[:, None, None] * [
        0,
        5,
    ]
    rows = Rows("series", pd.DataFrame({"length": [20] * ROWS}), values, ("pulse", "tilt"))
    found = search(rows, np.full(ROWS, 0.1), EVERY_TENTH | (np.arange(ROWS) % 31 == 1))[0]
    assert found.confirmed and "in tilt" in found.description
    assert EVERY_TENTH[found.rows].mean() > 0.9 and found.error.estimate > 0.8


def test_labels_refute_a_teacher_that_doubts_in_vain():
    rows = texts(set(range(0, ROWS, 10)))
    assert search(rows, np.where(EVERY_TENTH, 0.7, 0.05), np.arange(ROWS) % 21 == 1) == []


def test_a_very_small_group_needs_labels_to_be_a_slice():
    rng, members = np.random.default_rng(0), np.arange(2000) < 20
    rows = Rows("text", pd.DataFrame({"text": np.where(members, "a refund", "a song")}))
    about = traits_of(rows, ["a"] * 2000, 12), directions(rng.normal(size=(2000, 8)))
    everyone, risk = np.ones(2000, bool), np.where(members, 0.9, 0.05)
    assert find_slices(Evidence(everyone, risk, np.full(2000, -1), ~everyone), *about) == []
    known = np.arange(2000) % 2 == 0
    (found,) = find_slices(Evidence(everyone, risk, known - 1, known & members), *about)
    assert found.confirmed and set(found.rows) == set(range(20))


@pytest.mark.parametrize("seed", range(3))
def test_errors_that_fall_at_random_make_no_slice(seed):
    wrong = np.random.default_rng(seed).random(ROWS) < 0.15
    assert search(texts(), np.where(wrong, 0.9, 0.02), wrong, seed) == []


def proposals(labeled, labels, pool, traits):
    teacher = fit_teacher(Features(labeled), labels, 10)
    fit = teacher.scores(Features(pool)).max(axis=1)
    return find_new_classes(labeled, labels, pool, traits, fit, np.zeros(len(pool), bool))


def test_known_classes_in_a_new_form_are_no_new_class():
    rng, classes = np.random.default_rng(0), np.arange(2 * ROWS) % 10
    points = 2 * rng.normal(size=(10, 24))[classes] + 0.3 * rng.normal(size=(2 * ROWS, 24))
    # Each class of the pool comes from another device.
    points[ROWS:] += rng.normal(size=(10, 24))[classes[ROWS:]]
    points, traits = directions(points), traits_of(texts(), ["a"] * ROWS, 12)
    assert proposals(points[:ROWS], classes[:ROWS], points[ROWS:], traits) == []


def test_the_weakest_class_is_found_from_labels_and_chances_and_a_rare_one_is_not_named():
    truth = np.repeat([0, 1, 2], [100, 20, 3])
    guesses = np.where(np.arange(123) < 110, truth, 0)
    chances = 0.1 + 0.7 * np.eye(3)[truth]
    labels = np.where(np.arange(123) % 5 == 0, truth, -1)
    weak = weak_classes("abc", guesses, labels, chances)
    assert [one.name for one in weak] == ["b", "a"]
    assert weak[0].recall == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("missing", [(), (3,), (1, 4)])
def test_a_class_that_the_labeled_rows_lack_is_proposed(missing):
    rng = np.random.default_rng(0)
    classes = np.arange(2 * ROWS) % 10 if missing else np.arange(2 * ROWS) % 9
    points = directions(2 * rng.normal(size=(10, 24))[classes] + rng.normal(size=(2 * ROWS, 24)))
    kept = np.flatnonzero(~np.isin(classes[:ROWS], missing))
    traits = traits_of(texts(set(np.flatnonzero(classes[ROWS:] == 3))), ["a"] * ROWS, 12)
    found = proposals(points[kept], classes[kept], points[ROWS:], traits)
    assert sorted(set(classes[ROWS + c.rows]) for c in found) in (
        [{n} for n in missing],
        [{n} for n in missing[::-1]],
    )
    assert missing != (3,) or '100% contain "refund"' in found[0].description
