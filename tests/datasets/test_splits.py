import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.datasets.content import make_rows
from deepstate.datasets.options import SplitOptions
from deepstate.datasets.splits import assign_splits, split_rows
from deepstate.errors import InputError


def rows(labels, **columns):
    return pd.DataFrame(
        {"digest": [f"d{n}" for n in range(len(labels))], "label": labels, **columns}
    )


def split(table, seed=0, **options):
    return table.assign(to=assign_splits(table, SplitOptions(**options), seed))


def test_each_class_keeps_the_shares():
    table = split(rows(["a"] * 900 + ["b"] * 100 + ["c"] * 10 + ["d"]), validation=0.1, test=0.2)
    counts = pd.crosstab(table["label"], table["to"])[["train", "validation", "test"]]
    assert counts.values.tolist() == [[630, 90, 180], [70, 10, 20], [7, 1, 2], [1, 0, 0]]


def test_the_seed_decides_and_the_order_does_not():
    table = rows(list("ab" * 50))
    assert split(table[::-1])["to"][::-1].equals(split(table)["to"])
    assert not split(table, seed=1)["to"].equals(split(table)["to"])


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc"), st.integers(0, 12))))
def test_groups_and_duplicates_are_never_parted(drawn):
    lone = [(100 + n, "a", None) for n in range(3)]
    table = pd.DataFrame([*drawn, *lone], columns=["digest", "label", "group"]).astype("str")
    table = split(table)
    assert table["to"].nunique() == 3
    for column in ("digest", "group"):
        assert (table.groupby(column)["to"].nunique() == 1).all()


def test_uneven_groups_come_near_the_shares():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), [600, *random.integers(5, 80, 39)]).astype(str)
    table = split(rows(random.choice(list("abc"), len(groups)), group=groups))
    assert table["to"].value_counts(normalize=True)["test"] == pytest.approx(0.15, abs=0.03)


def test_own_splits_are_kept_and_a_missing_one_is_drawn():
    table = split(rows(list("ab" * 60), split=["train"] * 90 + [None] * 10 + ["test"] * 20))
    assert (table["to"] == "test").equals(table["split"] == "test")
    assert 14 <= (table["to"] == "validation").sum() <= 16


def test_content_in_train_and_test_is_not_trained_on(caplog):
    table = rows(list("abab"), split=["train", "train", "validation", "test"])
    table.loc[0, "digest"] = "d3"
    assert split(table)["to"].tolist() == ["test", "train", "validation", "test"]
    assert "moved" in caplog.text


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (rows(list("ab")), "Label more rows"),
        (rows(list("abab"), group=list("gghh")), "2 groups"),
        (rows(list("abab"), group=list("gghi"), split=["train", "test", "", ""]), "groups: g"),
    ],
)
def test_what_cannot_be_split(table, message):
    with pytest.raises(InputError, match=message):
        split(table)


def test_without_a_draw_only_the_users_own_rows_are_held_out():
    given = make_rows("text", ["a", "b", "c", "C"], label=[*"xyxx"], split=["", "", "", "test"])
    found = split_rows(given, SplitOptions(), 0, draw=False).table
    assert found["split"].tolist() == ["train", "train", "test", "test"]
