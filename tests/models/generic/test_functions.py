import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import deepstate
from deepstate.errors import DeepStateError, InputError
from deepstate.models.tracing import summarize
from deepstate.selection.options import STRATEGIES, UNTRACED

RNG = np.random.default_rng(0)
X = RNG.standard_normal((300, 6)).astype(np.float32)
Y = (X[:, :3] + RNG.standard_normal((300, 3)) / 2).argmax(axis=1)
MODEL = LogisticRegression().fit(X[:50], Y[:50])
P = MODEL.predict_proba(X)


@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if name != "teacher"])
def test_every_strategy_runs_or_names_those_that_do(strategy):
    for model, inputs, known in ((MODEL.predict_proba, X[150:], X[:150]), (P[150:], None, P[:150])):
        if strategy in UNTRACED:
            picked = deepstate.select(model, inputs, 10, strategy, (known, Y[:150]))
            assert len(set(picked.indices)) == 10
        else:
            with pytest.raises(DeepStateError, match=f"no steps.*{', '.join(UNTRACED)}"):
                deepstate.select(model, inputs, 10, strategy)


def test_all_ways_to_give_them_pick_the_same_rows():
    table, texts = pd.DataFrame(X, columns=list("abcdef")), [str(n) for n in range(len(X))]
    for arguments in [
        (P, 5),
        (P, X, 5),
        (None, P, 5),
        (P.tolist(), None, 5),
        (pd.DataFrame(P), None, 5),
        (MODEL, X, 5),
        (lambda rows: MODEL.predict_proba(rows[list("abcdef")].to_numpy()), table, 5),
        (lambda rows: [P[int(text)] for text in rows], texts, 5),
        (
            lambda left, right: MODEL.predict_proba(np.hstack([left, right])),
            (X[:, :2], X[:, 2:]),
            5,
        ),
    ]:
        picked = deepstate.select(*arguments, strategy="gini").indices
        assert picked.tolist() == np.square(P).sum(axis=1).argsort()[:5].tolist()
    assert deepstate.select(P[:, 0], 1).indices[0] == np.abs(P[:, 0] - 0.5).argmin()
    assert len(deepstate.select(P.round(2), 5)) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.log(P), 5), "row 0 .* softmax"),
        ((np.vstack([P, [np.nan] * 3]), 5), "row 300"),
        ((P, X[:7], 5), "300 rows, but 7 inputs"),
        ((P[:0], 5), "no rows"),
        ((MODEL.predict, X, 5), "are classes"),
        ((lambda rows: P[:3], X, 5), "given 300 rows, but answered for 3"),
        ((lambda rows: 1 / 0, X, 5), "fails on its inputs: ZeroDivisionError"),
        ((lambda rows: None, X, 5), "must be numbers"),
        (("model.keras", X, 5), "load_model"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        deepstate.select(*arguments)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(2, 4), st.integers(0, 99))
def test_a_summary_reads_each_rows_own_steps(lengths, classes, seed):
    steps = np.random.default_rng(seed).dirichlet(np.ones(classes), (len(lengths), 6))
    found = summarize(steps, np.array(lengths))
    for row, length in enumerate(lengths):
        own, behind = steps[row, :length], [0] * (6 - length)
        assert found["labels"][row].tolist() == [*own.argmax(axis=1), *[-1] * len(behind)]
        assert found["support"][row].tolist() == [*own[:, own[-1].argmax()], *behind]
        moved = np.abs(own[1:] - own[:-1]).sum(axis=1) / 2
        assert np.allclose(found["movement"][row], [0, *moved, *behind])
