"""What every strategy promises. A new strategy joins by its line in BUILT_IN."""

import copy
from collections.abc import Sequence
from weakref import ref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepstate.errors import InputError
from deepstate.selection.choose import Candidates, Labeled, choose
from deepstate.selection.options import STRATEGIES, UNTRACED
from deepstate.selection.request import Advice
from deepstate.selection.traces import ARRAYS
from tests.selection.world import make_candidates, make_labeled, make_world

OWN = "deepstate.selection.strategies.uncertainty:entropy"
CASES = [*((name, "find_errors") for name in (*STRATEGIES, OWN)), ("auto", "improve_model")]
TRACES = make_world(240)[0]
LABELED = make_labeled(300)


def advice_on(candidates):
    """From a teacher that agrees with the model, and to which no two rows are alike."""
    probabilities = np.concatenate([shard.probabilities for shard in candidates])
    rows, weights = np.arange(len(probabilities)), np.ones(probabilities.shape[1])
    return Advice(rows, probabilities, weights, lambda rows: np.eye(len(rows), dtype=np.float32))


def test_the_teachers_strategy_is_refused_without_one():
    with pytest.raises(InputError, match="needs a teacher"):
        choose(make_candidates(TRACES), 5, strategy="teacher")


@pytest.fixture(params=CASES, ids="-".join, scope="module")
def pick(request):
    strategy, aim = request.param

    def run(candidates, budget, labeled=LABELED, **options):
        if strategy == "teacher" and candidates.count:
            options["advice"] = advice_on(candidates)
        return choose(candidates, budget, strategy=strategy, aim=aim, labeled=labeled, **options)

    run.strategy = strategy
    return run


def check(picked, count):
    assert len(set(picked.indices)) == len(picked.scores) == len(picked.reasons) == count
    assert np.isfinite(picked.scores).all()
    assert (np.diff(picked.scores) <= 0).all()


@pytest.mark.parametrize("budget", [0, 1, 25, 240, 1000])
def test_it_spends_the_budget_on_distinct_rows_best_first(pick, budget):
    check(pick(make_candidates(TRACES), budget), min(budget, 240))


def test_it_names_itself_and_gives_reasons(pick):
    names = ["ant", "bee", "cat", "dog"]
    picked = pick(make_candidates(TRACES, 70), 20, classes=names)
    assert pick.strategy in ("auto", picked.strategy)
    assert picked.strategy != "auto"
    assert picked.explanation.endswith(".")
    for row, reason in zip(picked.indices, picked.reasons, strict=True):
        assert f"predicts {names[TRACES.probabilities[row].argmax()]} (" in reason
        assert ("label sequence" in reason) == (TRACES.lengths[row] > 1)


def test_the_same_seed_gives_the_same_rows_however_they_are_sharded(pick):
    whole = pick(make_candidates(TRACES), 30, seed=3)
    candidates = make_candidates(TRACES, 37)
    candidates.shards.insert(2, TRACES.take(slice(0)))
    sharded = pick(candidates, 30, make_labeled(300), seed=3)
    assert whole.indices.tolist() == sharded.indices.tolist()
    assert whole.scores == pytest.approx(sharded.scores, abs=1e-4)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(1, 120), st.floats(0, 1))
def test_it_picks_only_eligible_rows_and_one_for_each_parent(pick, seed, budget, share):
    rng = np.random.default_rng(seed)
    parents, eligible = rng.integers(90, size=240), rng.random(240) < share
    picked = pick(make_candidates(TRACES, 100, parents=parents, eligible=eligible), budget)
    check(picked, min(budget, len(set(parents[eligible]))))
    assert eligible[picked.indices].all()
    assert len(set(parents[picked.indices])) == len(picked)


@pytest.mark.parametrize(
    "world", [{"classes": 2}, {"classes": 120}, {"steps": 1}], ids=["binary", "wide", "one step"]
)
def test_any_count_of_classes_and_steps(pick, world):
    candidates = make_candidates(make_world(60, **world)[0])
    check(pick(candidates, 10, make_labeled(80, **world)), 10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [[5], [5] * 40], ids=["one row", "all alike"])
def test_a_pool_with_nothing_to_tell_apart(pick, rows):
    check(pick(make_candidates(TRACES.take(rows)), 10), min(10, len(rows)))


@pytest.mark.filterwarnings("error")
def test_labels_that_teach_nothing(pick):
    traces, rows = LABELED.traces.take(slice(40)), np.arange(40)
    for labeled in (
        None,
        LABELED.take(rows[:0]),
        LABELED.take(rows[:1]),
        LABELED.take(np.zeros(20, int)),
        Labeled(traces, traces.probabilities.argmax(axis=1), rows),
        Labeled(traces, np.full(40, -1), rows),
    ):
        check(pick(make_candidates(TRACES), 10, labeled), 10)


def test_an_empty_pool_gives_nothing(pick):
    check(pick(Candidates([]), 10), 0)


def test_it_changes_no_argument(pick):
    traces, labeled = copy.deepcopy(TRACES), make_labeled(100)
    for name in ARRAYS:
        getattr(traces, name).flags.writeable = False
        getattr(labeled.traces, name).flags.writeable = False
    check(pick(make_candidates(traces), 10, labeled), 10)


def test_it_holds_few_shards_at_once(pick):
    loaded, most = [], []

    class Lazy(Sequence):
        def __len__(self):
            return 12

        def __getitem__(self, number):
            shard = TRACES.take(np.arange(20) + 20 * number)
            loaded.append(ref(shard.states))
            most.append(sum(states() is not None for states in loaded))
            return shard

    whole = make_candidates(TRACES)
    pick(Candidates(Lazy(), hidden=whole.hidden, training_hidden=whole.training_hidden), 10)
    assert max(most) <= 2


def test_a_model_without_steps_runs_it_or_is_told_what_can_run(pick):
    candidates = make_candidates(make_world(60, steps=1)[0])
    if pick.strategy in (*UNTRACED, OWN):
        check(pick(candidates, 5, make_labeled(60, steps=1), traced=False), 5)
    else:
        with pytest.raises(InputError, match=r"can still run.*gini"):
            pick(candidates, 5, traced=False)
