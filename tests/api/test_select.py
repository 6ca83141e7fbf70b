import keras
import numpy as np
import pandas as pd
import pytest

import deepstate
from deepstate.api import select as _select
from deepstate.curation import copies as _copies
from deepstate.errors import DeepStateError, InputError
from deepstate.models.inputs import Inputs
from deepstate.models.opening import adopt
from deepstate.selection.options import COVERAGE
from tests.selection.models import digits, sentences


@pytest.fixture(scope="module")
def case():
    model, images, labels = digits()
    wrong = deepstate.trace(model, images[600:]).probabilities.argmax(axis=1) != labels[600:]
    return model, images[600:], (images[:600], labels[:600]), wrong


def test_labels_help_to_find_more_errors_than_any_label_free_strategy(case):
    model, pool, labeled, wrong = case
    rates = {
        name: wrong[deepstate.select(model, pool, 0.1, name, labeled).indices].mean()
        for name in ("auto", "gini", "deepstate", "random")
    }
    assert rates["auto"] > rates["gini"] + 0.1
    # On 80 picks of rows with eight steps, the lead of `deepstate` swings from 4 to 22 points.
    assert rates["gini"] > rates["random"] + 0.1 and rates["deepstate"] > wrong.mean()


def test_auto_says_what_it_chose_and_why(case):
    model, pool, labeled, _ = case
    assert deepstate.select(model, pool, 5).strategy == "gini"
    picked = deepstate.select(model, pool, 5, labeled=labeled)
    assert picked.strategy == "calibrated"
    assert "cross-validation" in picked.explanation
    assert "600 labeled rows and 2,400 variants" in picked.explanation
    taught = deepstate.select(model, pool, 5, labeled=labeled, aim="improve_model")
    assert taught.strategy == "calibrated-diverse"


def test_deepstate_is_the_order_of_the_label_sequences(case):
    model, pool, _, _ = case
    traces = deepstate.trace(model, pool)
    sequences = [
        [*labels[:-1][confidences[:-1] >= 0.5], labels[-1]]
        for labels, confidences in zip(traces.labels, traces.confidences, strict=True)
    ]
    order = deepstate.rank_label_sequences(sequences)
    for budget in (10, 300, len(pool)):
        picked = deepstate.select(model, pool, budget, "deepstate")
        assert picked.indices.tolist() == order[:budget].tolist()


@pytest.mark.parametrize(
    ("budget", "count"), [(1, 1), (1.0, 100), (0.29, 29), (1e-9, 1), (np.int64(7), 7), (500, 100)]
)
def test_a_budget_is_a_count_or_a_share(case, budget, count):
    assert len(deepstate.select(case[0], case[1][:100], budget).indices) == count


def test_a_pool_that_spills_to_disk_gives_the_same_rows(case, monkeypatch, tmp_path):
    model, pool, labeled, _ = case
    whole = deepstate.select(model, pool, 30, labeled=labeled)
    monkeypatch.setattr(_select, "_SHARD_ROWS", 300)
    monkeypatch.setattr("deepstate.selection.shards._MEMORY_BYTES", 100_000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert set(deepstate.select(model, pool, 30, labeled=labeled).indices) == set(whole.indices)
    assert not list(tmp_path.glob("deepstate-*"))


def test_one_hot_labels_read_like_numbers_and_nothing_is_changed(case):
    model, pool, (images, labels), _ = case
    images, before = images[:100].copy(), model.get_weights()
    images.flags.writeable = False
    plain = deepstate.select(model, pool, 10, "calibrated", (images, labels[:100].tolist()))
    hot = deepstate.select(model, pool, 10, "calibrated", (images, np.eye(10)[labels[:100]]))
    assert plain.indices.tolist() == hot.indices.tolist()
    assert all(np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True))


def test_a_strategy_of_ones_own_learns_from_the_labeled_rows(case):
    class Weakest:
        def fit(self, traces, labels):
            guesses = traces.probabilities.argmax(axis=1)
            self.worst = np.bincount(guesses[guesses != labels]).argmax()

        def __call__(self, traces):
            return traces.probabilities[:, self.worst]

    model, pool, labeled, _ = case
    own = Weakest()
    picked = deepstate.select(model, pool, 5, own, labeled)
    assert picked.strategy == "Weakest"
    assert picked.indices[0] == deepstate.trace(model, pool).probabilities[:, own.worst].argmax()


@pytest.mark.parametrize("strategy", ["calibrated", *COVERAGE])
def test_padded_text(strategy):
    model, tokens, labels = sentences()
    picked = deepstate.select(model, tokens[:300], 20, strategy, (tokens[300:], labels[300:]))
    assert (picked.strategy, len(set(picked.indices))) == (strategy, 20)


def test_a_model_with_no_steps_and_one_sigmoid():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((120, 5)).astype(np.float32)
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(1, activation="sigmoid")])
    chances = keras.ops.convert_to_numpy(model(rows))[:, 0]
    assert deepstate.select(model, rows, 3).indices[0] == np.abs(chances - 0.5).argmin()
    labeled = rows, (rows[:, :1] > 0).astype(np.float32)
    assert len(deepstate.select(model, rows, 3, "calibrated", labeled)) == 3
    with pytest.raises(DeepStateError, match="can still run"):
        deepstate.select(model, rows, 3, "deepstate")


def test_random_runs_on_a_model_that_is_no_classifier():
    model = keras.Sequential([keras.Input((4, 2)), keras.layers.GRU(2), keras.layers.Dense(3)])
    model.compile("adam", "mse")
    rows = np.arange(160, dtype=np.float32).reshape(20, 4, 2)
    with pytest.raises(InputError, match="only the random strategy"):
        deepstate.select(model, rows, 5)
    picked = deepstate.select(model, rows, 5, "random")
    assert (len(set(picked.indices)), set(picked.reasons)) == (5, {"drawn at random"})
    assert len(deepstate.select(model, rows, 5, "random", (rows, np.arange(20)))) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 0}, "above 0"),
        ({"budget": 20.0}, "read as a share"),
        ({"budget": float("nan")}, "share"),
        ({"budget": True}, "Give a count"),
        ({"budget": "10"}, "Give a count"),
        ({"strategy": "ginni"}, 'Did you mean "gini"'),
        ({"strategy": 3}, "neither a name nor callable"),
        ({"strategy": lambda traces: [1.0]}, "one score a row"),
        ({"strategy": lambda traces: np.full(len(traces), np.nan)}, "finite"),
        ({"strategy": "bscov-ctm"}, "Give labeled rows"),
        ({"aim": "find-errors"}, 'Did you mean "find_errors"'),
        ({"seed": -1}, "whole number"),
        ({"labeled": np.zeros((3, 8, 8))}, "pair"),
        ({"labeled": (np.zeros((3, 8, 8)), [1, 2])}, "3 rows of inputs, but 2 labels"),
        ({"labeled": (np.zeros((2, 8, 8)), [1, 10])}, "row 1 is 10.*from 0 to 9"),
        ({"labeled": (np.zeros((2, 8, 8)), ["1", "cat"])}, "from 0 to 9"),
        ({"labeled": (np.zeros((2, 8, 8)), [1, pd.NA])}, "row 1 is None"),
        ({"labeled": (np.zeros((2, 8, 8)), [[1], [1, 2]])}, "differ in length"),
        ({"labeled": ((row for row in np.zeros((2, 8, 8))), [1, 2])}, "are a generator"),
        ({"strategy": "random", "labeled": (np.zeros((2, 8, 8)), [1, 10])}, "row 1 is 10"),
        ({"labeled": (np.zeros((2, 8, 7)), [1, 2])}, "In labeled.*shape"),
    ],
)
def test_a_mistake_is_named(case, arguments, message):
    with pytest.raises(InputError, match=message):
        deepstate.select(case[0], case[1][:40], **{"budget": 5} | arguments)


def test_nan_is_named_by_its_row_in_the_whole_pool(case, monkeypatch):
    monkeypatch.setattr(_select, "_SHARD_ROWS", 30)
    pool = case[1][:60].copy()
    pool[47, 2, 2] = np.nan
    with pytest.raises(InputError, match="rows 47 "):
        deepstate.select(case[0], pool, 5)


@pytest.mark.parametrize("side", ["front", "behind"])
def test_copies_of_token_ids_keep_their_padding_and_vocabulary(side):
    model, tokens, _ = sentences()
    flip = slice(None, None, 1 if side == "front" else -1)
    (copy,) = _copies.augmented_copies(adopt(model).prepare(tokens[:, flip]), 1, 0)
    changed = copy.arrays[0][:, flip]
    assert (np.diff((changed != 0).astype(int)) >= 0).all()
    assert changed[:, -1].all()
    assert set(changed.flat) <= set(tokens.flat)
    assert 0.5 < (changed != tokens).any(axis=1).mean() < 1


def test_pictures_are_told_from_series():
    images = digits()[1]
    walks = np.random.default_rng(0).standard_normal((200, 12, 9)).cumsum(axis=1)
    assert _copies._as_images(images.reshape(-1, 64)).shape == images.shape
    assert _copies._as_images(walks) is None


def test_the_users_own_copies_share_a_fold():
    model, images, labels = digits()
    rows = [0, 1, 0, 2]
    parents = _copies.copy_groups(adopt(model).prepare(images[rows]), labels[rows])
    assert (parents[0] == parents[2], len(set(parents))) == (True, 3)

    texts = ["my card has not arrived yet", "what is the exchange rate", "my card has not yet"]
    strings = Inputs([np.array([*texts, texts[0]], dtype=object)], [np.dtype(object)])
    parents = _copies.copy_groups(strings, np.array([0, 0, 0, 1]))
    assert (parents[0] == parents[2], len(set(parents))) == (True, 3)


def test_a_row_that_the_pool_repeats_is_picked_once(case):
    model, pool, _, _ = case
    picked = deepstate.select(model, np.tile(pool[:10], (4, 1, 1)), 8)
    assert len(set(picked.indices % 10)) == 8


@pytest.mark.parametrize("make", [digits, sentences])
def test_a_teacher_helps_to_find_errors_when_it_is_asked_for(make):
    model, inputs, labels = make()
    pool, labeled = inputs[300:], (inputs[:300], labels[:300])
    wrong = deepstate.trace(model, pool).probabilities.argmax(axis=1) != labels[300:]
    taught = deepstate.select(model, pool, 0.2, labeled=labeled, teacher=True)
    assert "teacher" in taught.explanation
    assert wrong[taught.indices].mean() > 1.3 * wrong.mean()
    improving = deepstate.select(model, pool, 9, labeled=labeled, aim="improve_model", teacher=True)
    assert (improving.strategy, len(improving)) == ("teacher", 9)
    with pytest.raises(InputError, match="A teacher needs"):
        deepstate.select(model, pool, 9, teacher=True)
