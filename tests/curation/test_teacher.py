"""The teacher, its picks and its lessons, around a model that only answers."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score, recall_score

from deepstate._plugins import importable
from deepstate.benchmark.field.rounds import answered, begin
from deepstate.curation.features.space import Features, features_of, featurizer
from deepstate.curation.learn import prepare_lesson
from deepstate.curation.metrics import score_guesses
from deepstate.curation.options import MetricOptions
from deepstate.curation.study import study
from deepstate.curation.teacher import fit_teacher
from deepstate.datasets.content import make_rows
from deepstate.errors import InputError
from deepstate.selection.request import Advice, Candidates, Request
from deepstate.selection.strategies.teacher import pick as pick_by_teacher
from deepstate.workspace.params import parse_settings
from deepstate.workspace.settings import with_teacher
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


def test_padding_does_not_change_a_series_features():
    values = np.random.default_rng(0).normal(size=(20, 30, 2)).astype(np.float32)
    rows = make_rows("series", values)
    padded = make_rows("series", np.pad(values, ((0, 0), (0, 9), (0, 0))), length=[30] * 20)
    vectors = featurizer(rows, 0)
    assert np.mean(np.abs(vectors(rows) - vectors(padded))) < 1e-4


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
    assert score_guesses(labels, guesses, f1) == pytest.approx(f1_score(labels, guesses, **options))
    expected = recall_score(labels, guesses, **options)
    assert score_guesses(labels, guesses, recall) == pytest.approx(expected)


@dataclass
class Answering:
    """Gives the true class of the texts that it knows, and else knows nothing."""

    known: dict
    classes = tuple(WORDS)

    def predict(self, rows, device="auto"):
        labels = rows.table["text"].map(self.known).to_numpy(object)
        odds = 0.01 + (labels[:, None] == np.array(self.classes, object))
        return odds / odds.sum(axis=1, keepdims=True)


def start(knows_all=False, labeled=None, **values):
    first, pool = labeled or texts(150, 0, "l"), texts(300, 1, "p")
    model = Answering({text: label for _, text, label in first + pool} if knows_all else {})
    model.classes = list(WORDS)
    paths = {"labeled": {"path": "."}, "pool": {"path": "."}, "augment": {"variants": 0}}
    settings = parse_settings(with_teacher(paths | values), "test")
    (ids, content, truth), (_, known, labels) = zip(*pool, strict=True), zip(*first, strict=True)
    rows = make_rows("text", known, label=labels), make_rows("text", content, id=ids)
    data = begin(*rows, settings, model=model)[1]
    return model, data, settings, data.pool.ids.map(dict(zip(ids, truth, strict=True))).to_numpy()


def test_a_stronger_model_is_not_dragged_down_to_the_teacher():
    noisy = [
        (row, text if n % 2 else f"note {n}", label)
        for n, (row, text, label) in enumerate(texts(150, 0, "l"))
    ]
    model, data, settings, truth = start(knows_all=True, labeled=noisy)
    view = study(model, data, settings)
    right = [
        np.mean(np.array(view.classes)[p.argmax(axis=1)] == truth)
        for p in (view.alone, view.probabilities)
    ]
    assert right[0] < 0.9 and right[1] > 0.98


def test_a_large_pool_is_taught_from_a_sample_that_stays_put():
    model, data, settings, truth = start(teacher={"pool_rows": 50}, select={"budget": 5})
    rows = study(model, data, settings).rows
    later = answered(data, {data.pool.ids[rows[0]]: truth[rows[0]]}, [])
    assert len(rows) == 50 and set(rows[1:]) < set(study(model, later, settings).rows)


def test_a_class_whose_recall_matters_is_drawn_more_often():
    def share(**values):
        model, data, settings, _ = start(**values)
        lesson = prepare_lesson(model, data, settings, seed=0, study=study(model, data, settings))
        return np.average(lesson.targets[:, 0], weights=lesson.weights)

    assert share(metric={"name": "recall", "classes": ["music"]}) > share() + 0.15
    with pytest.raises(InputError, match='Did you mean "music"'):
        share(metric={"name": "recall", "classes": ["musik"]})


OWN = """
import numpy as np
def last(labeled, labels, rows, classes):
    return np.eye(len(classes))[[-1] * len(rows)]
def counts(labeled, labels, rows, classes):
    return np.ones((len(rows), len(classes)))
def size(texts):
    return [[len(text), 1] for text in texts]
"""


def test_a_users_own_teacher_and_features_take_our_place(tmp_path):
    (tmp_path / "own_teacher.py").write_text(OWN)
    with importable(tmp_path):
        own = {"function": "own_teacher:last", "features": "own_teacher:size"}
        model, data, settings, _ = start(teacher=own)
        view = study(model, data, settings)
        lesson = prepare_lesson(model, data, settings, seed=0, study=view)
        assert set(lesson.rows.table["guess"].dropna()) == {"weather"}
        assert view.features.points.shape[1] == 2
        with pytest.raises(InputError, match="probabilities that sum to 1"):
            study(model, data, start(teacher={"function": "own_teacher:counts"})[2])
