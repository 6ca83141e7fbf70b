import numpy as np
import pytest

from perf.benchmark.paper import shifts, words
from perf.benchmark.paper.corpus import load_corpus, prepare_corpus


def test_no_row_is_in_two_parts(tmp_path):
    prepare_corpus("digits", None, tmp_path / "digits.npz")
    corpus = load_corpus(tmp_path / "digits.npz")
    parts = corpus.train, corpus.calibration, corpus.held, corpus.test
    rows = np.concatenate([part.inputs for part in parts]).reshape(-1, 64)
    assert len(np.unique(rows, axis=0)) == len(rows) == 1797
    assert (rows.max(), corpus.classes) == (1, 10)
    test = corpus.test
    for changed in (test.augmented[0], test.shifted):
        assert (changed != test.inputs).any(axis=(1, 2)).mean() > 0.9
        assert np.abs(changed - test.inputs).mean() < np.abs(changed - test.inputs[::-1]).mean()


def test_a_text_set_keeps_its_test_texts_out_of_the_other_parts(shared, tmp_path):
    prepare_corpus("snips", shared / "data", tmp_path / "snips.npz")
    corpus = load_corpus(tmp_path / "snips.npz")
    assert corpus.test.inputs.shape == (700, 16)
    assert corpus.embeddings.shape == (corpus.train.inputs.max() + 1, 256)
    assert sum(len(p.labels) for p in (corpus.train, corpus.calibration, corpus.held)) <= 13784 - 26


def test_texts_are_cut_behind_and_padded_in_front():
    vocabulary = words.learn_vocabulary(["play it, play it again", "Play"])
    assert vocabulary == {"play": 2, "it": 3}
    tokens = words.encode(["Play jazz", "it it it play", "?"], vocabulary, 3)
    assert tokens.tolist() == [[0, 2, 1], [3, 3, 3], [0, 0, 1]]


def test_words_of_one_topic_get_similar_vectors():
    rng = np.random.default_rng(0)
    tokens = 2 + 10 * rng.integers(3, size=(600, 1)) + rng.integers(10, size=(600, 8))
    vectors = words.word_vectors(tokens, 32)
    assert vectors[2] @ vectors[3] > vectors[2] @ vectors[13] + 8


def test_shifted_series_and_texts_change_a_little():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(60, 8, 2)).astype(np.float32)
    shifted = shifts.shift_series(series, rng)
    assert (shifted != series).any(axis=(1, 2)).all()
    assert np.corrcoef(shifted.ravel(), series.ravel())[0, 1] == pytest.approx(0.9, abs=0.08)
    text = "the quick brown fox jumps over the lazy dog"
    changed = shifts.shift_texts([text] * 60, rng)
    assert {np.sign(len(t.split()) - 9) for t in changed} == {-1, 0, 1}
    assert changed.count(text) < 10
