from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepstate.curation.splicing import _spliced, with_splices
from deepstate.curation.view import part_beside
from deepstate.datasets.content import content_keys
from deepstate.models.options import TrainOptions
from tests.curation.test_teacher import round_after, start
from tests.support.workspaces import WORDS

WORDED = st.lists(st.text("abcé", min_size=1), min_size=2).map(" ".join)


@given(WORDED, WORDED, st.floats(0.3, 1), st.floats(0.3, 1))
def test_no_word_is_cut(one, other, start, end):
    (text,) = _spliced([(one, other)], [(start, end)])
    assert text and set(text.split()) <= {*one.split(), *other.split()}


def test_a_script_without_spaces_is_cut_between_letters():
    assert _spliced([("天気を教えて", "音楽をかけて")], [(0.5, 0.5)]) == ["天気をかけて"]


def test_the_teacher_guesses_for_them_and_they_add_no_steps():
    round_ = round_after(*start()[:2])
    plain, view = round_.training_set(), round_.view
    more = with_splices(plain, round_.data, view, np.random.default_rng(0))
    table, guesses = more.rows.table[len(plain.rows) :], more.targets[len(plain.rows) :]
    counts = np.array([table["text"].str.count("|".join(own)) for own in WORDS.values()]).T
    is_clear = counts.max(axis=1) == counts.sum(axis=1).clip(1)
    assert len(table) == more.spliced > 1000 and table["label"].isna().all()
    assert np.mean((guesses.argmax(axis=1) == counts.argmax(axis=1))[is_clear]) > 0.95
    assert not content_keys(table).isin(content_keys(view.test.rows.table)).any()
    assert len(more.steps(TrainOptions(), 0)) == len(plain.steps(TrainOptions(), 0))
    paid = replace(view, guess=None)
    assert with_splices(plain, round_.data, paid, np.random.default_rng(0)) is plain


def test_a_further_row_gets_the_features_that_it_would_have_had():
    round_ = round_after(*start()[:2])
    view = round_.view
    again = part_beside(view, view.pool.rows.take(range(9)), round_.data)
    np.testing.assert_allclose(view.guess(again)[0], view.alone[:9], atol=1e-4)
