from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from deepstate.selection.calibration.ranker import calibrate
from deepstate.selection.calibration.words import fit_words
from deepstate.selection.choose import Candidates, Labeled, choose
from deepstate.selection.request import with_variants
from deepstate.selection.traces import concat_traces
from tests.selection.world import make_world


def texts(rows, seed, telling=True):
    """Neither output nor states show the errors. With `telling`, two words give the class away."""
    traces, labels = make_world(rows, seed)
    rng = np.random.default_rng(seed)
    tokens = rng.integers(100, 3000, (rows, 8), dtype=np.int32)
    if telling:
        tokens[:, :2] = 1 + 10 * labels[:, None] + rng.integers(10, size=(rows, 2))
    return replace(traces, states=traces.states[:, :-1], tokens=tokens), labels


POOL, TRUTH = texts(2000, 0)
LABELED = Labeled(*texts(800, 1), np.arange(800))


def test_words_find_the_errors_that_the_states_hide():
    wrong = POOL.probabilities.argmax(axis=1) != TRUTH
    mute = replace(LABELED, traces=replace(LABELED.traces, tokens=LABELED.traces.tokens[:, :0]))
    heard, unheard = (choose(Candidates([POOL]), 200, labeled=x).indices for x in (LABELED, mute))
    assert wrong[heard].mean() > 0.95
    assert wrong[unheard].mean() < 0.7


def test_padding_changes_no_score_and_unseen_words_are_all_alike():
    ranker, some = calibrate(LABELED, Candidates([POOL]), 0), POOL.take(slice(50))
    longer = replace(some, tokens=np.pad(some.tokens, ((0, 0), (3, 5))))
    assert ranker(concat_traces([some, longer])) == pytest.approx(np.tile(ranker(some), 2), 1e-4)
    inside, beyond = (replace(some, tokens=np.full_like(some.tokens, n)) for n in (77, 10**9))
    assert ranker(inside) == pytest.approx(ranker(beyond))


def test_a_rows_own_words_do_not_vouch_for_it():
    traces, labels = texts(200, 2, telling=False)
    labeled, shares = with_variants([traces] * 3, labels), np.ones(600)
    words, held_out = fit_words(labeled, shares, labeled.parents % 5)
    assert roc_auc_score(~labeled.wrong, words.features(labeled.traces)[:, 0]) > 0.95
    assert roc_auc_score(~labeled.wrong, held_out[:, 0]) < 0.65
