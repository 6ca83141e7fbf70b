import json

import numpy as np
import pytest

from deepstate.datasets.classes import doubts, labels_in, match_label, sort_classes
from deepstate.datasets.content import make_rows
from deepstate.datasets.schema import Schema, describe
from deepstate.datasets.store import StoredRows, write_rows
from deepstate.errors import DeepStateError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("US", "US"),
        (" us", "us"),
        ("Us", None),
        (" play\xa0MUSIC. ", "Play music"),
        ("1.0", "1"),
        ("7", "007"),
        ("1.5", None),
        ("", None),
    ],
)
def test_match_label(typed, meant):
    assert match_label(typed, ["US", "us", "Play music", "1", "007"]) == meant


def test_natural_order():
    assert sort_classes(["10", "-1", "2", "2"]) == ["-1", "2", "10"]
    assert sort_classes(["c10", "c2", "b"]) == ["b", "c2", "c10"]


def test_rows_and_their_schema_survive_storage(tmp_path):
    rows = make_rows(
        "series", np.float32([[[1], [2]], [[3], [0]]]), label=["10", "9"], length=[2, 1]
    )
    write_rows(tmp_path, "series", [rows.take([0]), rows.take([1])])
    loaded = StoredRows(tmp_path).load()
    assert loaded.table.equals(rows.table)
    stored = json.loads(json.dumps(describe(loaded).to_json()))
    assert Schema.from_json(stored) == Schema("series", (2, 1), "float32", 0, 3, ("9", "10"))
    with pytest.raises(DeepStateError, match="newer"):
        Schema.from_json(stored | {"format": 99})


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        *((empty, []) for empty in ("", "[]", "{}", '[""]', "[null]")),
        *((one, ["a"]) for one in ("a", "['a']", '["a", "a"]', '{"choices": ["a"]}', '{"a": 1}')),
        ('{"taxonomy": [["top", "a"]]}', ["a"]),
        *((two, ["a", "b"]) for two in ('["a", "b"]', "['a' 'b']")),
        *((other, None) for other in ('[[0, 4, "PER"]]', '{"rating": 3}', '{"a": 0.3, "b": 0.7}')),
        ("('a',)", ["a"]),
        *((hot, ["2"]) for hot in ("[0, 0, 1]", "[0. 0. 1.]")),
        ("[3 7]", ["3", "7"]),
        ("[noise]", ["[noise]"]),
    ],
)
def test_the_labels_in_a_cell(cell, labels):
    assert labels_in(cell) == labels


@pytest.mark.parametrize(
    ("classes", "doubt"),
    [
        (["-1", "1"], None),
        (["-1", "0", "1"], None),
        (["-2", "-1", "0", "1", "2"], None),
        (["R&B, soul", "rock"], None),
        (["-100", "0", "1"], "unlabeled"),
        (["-1", "cat", "dog"], "unlabeled"),
        (["nan", "cat"], "unlabeled"),
        *((["a", "b", mark], "unlabeled") for mark in ("#REF!", "\\N", "--", "undefined")),
        (["-100", "-1", "0", "1", "2"], "unlabeled"),
        *((["a", "b", both], "several labels") for both in ("a#b", "a b", "{a,b}", "[a, b]")),
        ([f"0.{n}5" for n in range(12)], "fractions"),
    ],
)
def test_classes_that_look_wrong_are_questioned(classes, doubt):
    found = list(doubts(dict.fromkeys(classes, 5)))
    assert [doubt in text for text in found] == [True] * bool(doubt)
