"""The teacher, its picks and its training sets, around a model that only answers."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score, recall_score

from deepstate._plugins import importable, load_object
from deepstate.benchmark.field.rounds import HeldPool, answered, begin, one_labeler
from deepstate.curation.features.series import series_summaries
from deepstate.curation.features.space import Features, features_of, featurizer
from deepstate.curation.metrics import score_guesses
from deepstate.curation.options import MetricOptions
from deepstate.curation.plugged import GuessCache
from deepstate.curation.round import Round
from deepstate.curation.teacher import best_share, fit_teacher
from deepstate.datasets.content import make_rows
from deepstate.datasets.task import ONE_CLASS
from deepstate.errors import InputError
from deepstate.selection.request import Advice, Candidates, Request
from deepstate.selection.strategies.teacher import pick as pick_by_teacher
from deepstate.workspace.params import parse_settings
from tests.support.workspaces import WORDS, texts


def points(values):
    return Features(np.asarray(values, np.float32))


@given(st.integers(0, 1000))
def test_a_left_out_answer_is_that_of_a_teacher_fitted_without_the_row(seed):
    rng = np.random.default_rng(seed)
    features, labels = points(rng.normal(size=(12, 3))), rng.integers(3, size=12)
    without = fit_teacher(features.take(slice(1, None)), labels[1:], 3)
    own = fit_teacher(features, labels, 3).left_out[0]
    np.testing.assert_allclose(own, without.scores(features.take([0]))[0], atol=2e-3)


def test_a_few_labels_from_traffic_outweigh_a_first_file_that_differs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(730, 2))
    traffic = np.arange(430) >= 400
    same, moved = (x[:, 0] > 0).astype(int), (x[:, 0] > 1.0 * (np.arange(730) >= 400)).astype(int)
    teacher = fit_teacher(points(x[:430]), moved[:430], 2, traffic)
    plain = fit_teacher(points(x[:430]), moved[:430], 2)
    right = [t.scores(points(x[430:])).argmax(axis=1) == moved[430:] for t in (teacher, plain)]
    assert right[0].mean() > right[1].mean() + 0.1
    assert teacher.shift > fit_teacher(points(x[:430]), same[:430], 2, traffic).shift


@pytest.mark.parametrize("kind", ["series", "image"])
def test_features_tell_classes_apart_and_ignore_the_rest_of_the_batch(kind):
    digits = load_digits()
    rows = make_rows(kind, digits.images[:500].astype(np.float32))
    vectors = featurizer(rows.take(range(100)), 0)
    np.testing.assert_allclose(vectors(rows.take([7]))[0], vectors(rows)[7], atol=0.26)
    features = features_of(rows, vectors)
    teacher = fit_teacher(features.take(slice(300)), digits.target[:300], 10)
    guesses = teacher.scores(features.take(slice(300, None))).argmax(axis=1)
    assert np.mean(guesses == digits.target[300:500]) > 0.85


@pytest.mark.parametrize("told_by", ["level", "shape"])
def test_the_levels_of_a_series_count_only_where_they_tell_its_class(told_by):
    rng, labels = np.random.default_rng(0), np.arange(200) % 4
    wave = np.sin(np.arange(40) * (0.5 + labels[:, None] / 4) + 6 * rng.random((200, 1)))
    level = 0.6 * np.equal.outer(labels, range(4))[:, None]
    values = rng.normal(size=(200, 40, 4)) + (level if told_by == "level" else 2 * wave[..., None])
    rows = make_rows("series", values.astype(np.float32))
    share = best_share(features_of(rows, featurizer(rows, 0)), np.eye(4, dtype="f")[labels])
    assert (share > 0) == (told_by == "level")


@pytest.mark.parametrize("told_by", ["first word", "letters"])
def test_whole_words_count_only_where_they_tell_the_class(told_by):
    rng, labels = np.random.default_rng(0), np.arange(240) % 4
    if told_by == "letters":
        content = [
            " ".join("".join(rng.choice([*"abcdefghijkl"[3 * n :][:3]], 9)) for _ in range(3))
            for n in labels
        ]
    else:
        verbs = np.array(["add", "fix", "test", "drop"])
        content = [" ".join([verbs[n], *rng.permutation(np.delete(verbs, n))]) for n in labels]
        content = [f"{text} {rng.bytes(8).hex()}" for text in content]
    features = features_of(make_rows("text", content), None)
    assert (best_share(features, np.eye(4, dtype="f")[labels]) > 0) == (told_by == "first word")


def test_a_teacher_does_not_learn_by_heart_where_the_labels_are_noisy():
    rng = np.random.default_rng(0)
    clean = np.arange(300) % 2
    x = rng.normal(size=(300, 6)) / 4 + clean[:, None]
    noisy = clean ^ (rng.random(300) < 0.3)

    def allowed_noise(labels):
        teacher = fit_teacher(points(x), labels, 2)
        missed = np.eye(2)[labels] - teacher.scores(points(x))
        return np.median(missed / teacher.coefficients)

    assert allowed_noise(noisy) > 3 * allowed_noise(clean)


def test_the_likeness_of_texts_is_that_of_their_n_grams():
    features = features_of(make_rows("text", [text for _, text, _ in texts(90, 0, "")]), None)
    cosines = (features.grams[:30] @ features.grams.T).toarray()
    found = features.take(slice(30)).similarity(features)
    np.testing.assert_allclose(found, cosines * (1 + cosines) / 2, atol=1e-5)


def test_padding_does_not_change_a_series_features():
    values = np.random.default_rng(0).normal(size=(20, 30, 2)).astype(np.float32)
    rows = make_rows("series", values)
    padded = make_rows("series", np.pad(values, ((0, 0), (0, 9), (0, 0))), length=[30] * 20)
    vectors = featurizer(rows, 0)
    assert np.mean(np.abs(vectors(rows) - vectors(padded))) < 1e-4
    np.testing.assert_allclose(series_summaries(rows), series_summaries(padded))


def test_picks_go_to_doubtful_rows_and_take_one_of_each_crowd():
    x = np.repeat([[0, 0], [4, 0], [0, 4], [4, 4]], 10, axis=0)
    probabilities = np.repeat([[0.5, 0.5]] * 3 + [[1, 0]], 10, axis=0)
    teacher = fit_teacher(points([[9, 9]]), np.array([0]), 2)
    advice = Advice(
        np.arange(40), probabilities, np.ones(2), lambda r: teacher.covariance(points(x[r]))
    )
    picked = pick_by_teacher(Request(Candidates([]), 3, advice=advice)).indices
    assert sorted(picked // 10) == [0, 1, 2]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), min_size=1))
def test_metrics_agree_with_scikit_learn(pairs):
    labels, guesses = zip(*pairs, strict=True)
    options = {"labels": sorted(set(labels)), "average": "macro"}
    f1, recall = MetricOptions(name="macro_f1"), MetricOptions(name="recall", classes=list("abc"))
    assert score_guesses(ONE_CLASS, f1, labels, guesses) == pytest.approx(
        f1_score(labels, guesses, **options)
    )
    expected = recall_score(labels, guesses, **options)
    assert score_guesses(ONE_CLASS, recall, labels, guesses) == pytest.approx(expected)


@dataclass
class Answering:
    """Gives the true class of the texts that it knows, and else knows nothing."""

    known: dict
    classes = tuple(WORDS)
    multi_label = None

    def predict(self, rows, device="auto"):
        labels = rows.table["text"].map(self.known).to_numpy(object)
        odds = 0.01 + (labels[:, None] == np.array(self.classes, object))
        return odds / odds.sum(axis=1, keepdims=True)


def start(knows_all=False, labeled=None, **values):
    first, pool = labeled or texts(150, 0, "l"), texts(300, 1, "p")
    model = Answering({text: label for _, text, label in first + pool} if knows_all else {})
    model.classes = list(WORDS)
    paths = {"labeled": {"path": "."}, "pool": {"path": "."}, "augment": {"variants": 0}}
    settings = parse_settings(paths | values, "test")
    (ids, content, truth), (_, known, labels) = zip(*pool, strict=True), zip(*first, strict=True)
    rows = make_rows("text", known, label=labels), make_rows("text", content, id=ids)
    begun = begin(*rows, settings, model=model)
    return begun, settings, begun.data.pool.ids.map(dict(zip(ids, truth, strict=True))).to_numpy()


def round_after(begun, settings, labels=None, purpose="strategy"):
    """Round 1, once these pool rows have their labels."""
    batch = pd.DataFrame({"id": list(labels or {}), "purpose": purpose})
    return Round(1, begun.served, answered(begun, batch, one_labeler(labels or {})), settings)


@pytest.mark.parametrize("has_validation", [True, False])
def test_a_stronger_model_is_not_dragged_down_to_the_teacher(has_validation):
    noisy = [
        (row, text if n % 2 else f"note {n}", label)
        for n, (row, text, label) in enumerate(texts(150, 0, "l"))
    ]
    begun, settings, truth = start(knows_all=True, labeled=noisy)
    labels, split = {}, begun.data.split
    if not has_validation:
        only_train = lambda name, **_: split(name).take([] if name != "train" else range(100))  # noqa: E731
        begun = replace(begun, data=replace(begun.data, split=only_train))
        labels = dict(zip(begun.data.pool.ids[:40], truth, strict=False))
    view = round_after(begun, settings, labels).view
    right = [
        np.mean(np.array(view.classes)[p.argmax(axis=1)] == truth[view.numbers])
        for p in (view.alone, view.probabilities)
    ]
    assert right[0] < 0.9 and right[1] > 0.98


def test_a_large_pool_is_taught_from_a_sample_that_stays_put():
    begun, settings, truth = start(teacher={"pool_rows": 50}, select={"budget": 5})
    rows = round_after(begun, settings).view.numbers
    later = round_after(begun, settings, {begun.data.pool.ids[rows[0]]: truth[rows[0]]})
    assert len(rows) == 50 and set(rows[1:]) < set(later.view.numbers)


def test_a_class_whose_recall_matters_is_drawn_more_often():
    def share(**values):
        gathered = round_after(*start(**values)[:2]).training_set()
        return np.average(gathered.targets[:, 0], weights=gathered.weights)

    assert share(metric={"name": "recall", "classes": ["music"]}) > share() + 0.15
    with pytest.raises(InputError, match='Did you mean "music"'):
        share(metric={"name": "recall", "classes": ["musik"]})


def test_no_teacher_means_no_guesses_and_nothing_else():
    begun, settings, truth = start(teacher={"enabled": False})
    labels = dict(zip(begun.data.pool.ids[:20], truth, strict=False))
    tables = [
        round_after(begun, s, labels).training_set().rows.table for s in (settings, start()[1])
    ]
    assert tables[0]["id"].tolist() == tables[1]["id"][tables[1]["role"] != "guess"].tolist()


def test_a_held_out_text_does_not_train_in_another_letter_case():
    first = texts(150, 0, "l")
    begun, settings, _ = start(labeled=first)
    train = set(begun.data.split("train").table["text"])
    text, label = next((text, label) for _, text, label in first if text not in train)
    shouted = make_rows("text", [text.upper(), "play a tune"], id=["again", "other"])
    begun = replace(begun, data=replace(begun.data, pool=HeldPool(shouted, 2)))
    round_ = round_after(begun, settings, {"again": label, "other": "music"})
    assert {"again", "other"} & set(round_.training_set().rows.table["id"]) == {"other"}


def test_no_window_that_is_judged_on_overlaps_one_that_trains():
    rng = np.random.default_rng(0)
    starts, recording = np.arange(0, 4000, 4), rng.normal(size=(4016, 2)).astype(np.float32)
    pool = make_rows(
        "series", np.array([recording[n : n + 16] for n in starts]), id=starts.astype(str)
    )
    first = make_rows(
        "series", rng.normal(size=(60, 16, 2)).astype(np.float32), label=[*WORDS] * 20
    )
    settings = start()[1]
    model = Answering({})
    model.classes, model.predict = list(WORDS), lambda rows, device: np.full((len(rows), 3), 1 / 3)
    round_ = round_after(
        begin(first, pool, settings, model=model), settings, {"400": "music"}, "random"
    )
    view, trained = round_.view, round_.training_set().rows.table
    judged = starts[[*view.numbers[view.is_probe], 100]]
    guessed = trained["id"][trained["role"] == "guess"].to_numpy(int)
    assert len(judged) > 40 and len(guessed) > 600
    assert np.abs(judged[:, None] - guessed).min() >= 16


OWN = """
import numpy as np
asked = []
def last(labeled, labels, rows, classes):
    asked.extend(rows)
    return np.eye(len(classes))[[-1] * len(rows)]
def learner(labeled, labels, rows, classes):
    known = dict(zip(labeled, labels))
    return np.eye(len(classes))[[classes.index(known.get(row, labels[-1])) for row in rows]]
def counts(labeled, labels, rows, classes):
    return np.ones((len(rows), len(classes)))
def size(texts):
    return [[len(text), 1] for text in texts]
"""


@pytest.fixture
def own_code(tmp_path):
    (tmp_path / "own_teacher.py").write_text(OWN)
    with importable(tmp_path):
        yield


def test_a_users_own_teacher_and_features_take_our_place(own_code):
    own = {"function": "own_teacher:last", "features": "own_teacher:size"}
    round_ = round_after(*start(teacher=own)[:2])
    assert set(round_.training_set().rows.table["guess"].dropna()) == {"weather"}
    assert round_.view.pool.features.points.shape[1] == 2
    with pytest.raises(InputError, match="probabilities that sum to 1"):
        round_after(*start(teacher={"function": "own_teacher:counts"})[:2]).training_set()


def test_added_rows_do_not_make_a_users_own_teacher_answer_again(own_code, tmp_path):
    asked = load_object("own_teacher:asked")
    for count in (150, 190):
        asked.clear()
        first = texts(count, 0, "l")
        begun, settings, _ = start(labeled=first, teacher={"function": "own_teacher:last"})
        data = replace(begun.data, cache=GuessCache(tmp_path / "guesses.npz"))
        guessed = round_after(replace(begun, data=data), settings).view.alone
    assert len(asked) == 8 < len(guessed)


def test_a_tie_counts_against_the_labeler_who_was_wrong():
    begun, settings, truth = start()
    ids, names = begun.data.pool.ids[:60], list(WORDS)
    al = pd.DataFrame({"id": ids, "labeler": "Al", "label": truth[:60], "round": 1})
    slips = [names[names.index(label) - n % 2] for n, label in enumerate(truth[:60])]
    answers = pd.concat([al, al.assign(labeler="Cy", label=slips)], ignore_index=True)
    agreed = dict(zip(ids[::2], truth[:60:2], strict=True))
    data = replace(begun.data, answers=answers, labels=agreed)
    round_ = Round(2, begun.served, data, settings)
    careful, careless = round_.view.reliability.people
    assert careful.low > 0.85 and careless.low < 0.5 < careless.high and careless.is_worse
    # A tie waits for a review, and trains under neither answer.
    assert round_.training_set().rows.table.query("role == 'pool'")["id"].tolist() == [*ids[::2]]


def test_a_users_own_teacher_is_asked_once_a_row_unless_it_learns(own_code, tmp_path):
    def guesses(function, labels):
        begun, settings, _ = start(teacher={"function": f"own_teacher:{function}"})
        data = replace(begun.data, cache=GuessCache(tmp_path / f"{function}.npz"))
        return set(
            round_after(replace(begun, data=data), settings, labels).view.alone.argmax(axis=1)
        )

    asked, labels = load_object("own_teacher:asked"), {f"p{n:03d}": "music" for n in range(20)}
    asked.clear()
    guesses("last", {}), guesses("last", labels), guesses("last", labels)
    assert len(asked) == len(set(asked)) + 8
    assert guesses("learner", {}) != guesses("learner", labels) == {0}
