"""Rows in memory read as the same rows in a file do."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepstate.api.frames import as_file
from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.memory import hold
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import concat

TEXTS, LABELS = ["play some jazz, please", "will it rain", "book a flight"], ["a", "b", "a"]
FRAME = pd.DataFrame({"id": ["007", "x", "9"], "text": TEXTS, "label": LABELS})


def read(rows, labeled=True, **options):
    with as_file(rows, DataOptions(**options)) as (path, options):
        filed = list(read_rows(path, options, labeled=labeled))
    chunks = list(read_rows(hold(rows, options), options, labeled=labeled))
    found, expected = (concat([chunk.rows for chunk in own]) for own in (chunks, filed))
    assert found.table.drop(columns="source").equals(expected.table.drop(columns="source"))
    assert np.array_equal(found.values, expected.values)
    return found, [problem.line for chunk in chunks for problem in chunk.problems]


@pytest.mark.parametrize(
    "rows",
    [
        FRAME,
        FRAME.set_index("id"),
        FRAME.astype({"label": "category"}).set_axis([5, 5, 1]),
        (TEXTS, LABELS),
        (np.array(TEXTS), np.array(LABELS)),
        (pd.Series(TEXTS, index=[2, 1, 0]), pd.Series(LABELS)),
        (FRAME[["id", "text"]], FRAME[["label"]]),
    ],
)
def test_texts_in_each_form(rows):
    table = read(rows)[0].table
    assert (table["text"].tolist(), table["label"].tolist()) == (TEXTS, LABELS)


def test_a_named_index_and_mixed_ids_are_the_ids():
    frame = FRAME.assign(id=[7, "x", 9]).set_index("id")
    assert read(frame)[0].table["id"].tolist() == ["7", "x", "9"]


def test_bare_texts_need_none_of_the_columns_that_the_settings_name():
    rows, _ = read(TEXTS, labeled=False, text_column="body", id_column="ticket")
    assert rows.table["text"].tolist() == TEXTS


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("rows", [TEXTS, np.arange(3 * 20 * 2.0).reshape(3, 20, 2)])
def test_a_missing_label_never_becomes_a_class(rows, missing):
    good, bad = read((rows, ["a", missing, "b"]))
    assert (good.table["label"].tolist(), bad) == (["a", "b"], [2])


@settings(max_examples=10)
@given(st.lists(st.integers(4, 30), min_size=2, max_size=6), st.integers(1, 3))
def test_series_keep_their_values_and_lengths(lengths, channels):
    series = [np.random.default_rng(n).normal(size=(n, channels)) for n in lengths]
    rows, _ = read(series, labeled=False, kind="series")
    assert rows.table["length"].tolist() == lengths
    for own, stored in zip(series, rows.values, strict=True):
        assert np.allclose(stored[: len(own)], own)
