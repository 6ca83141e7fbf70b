import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.datasets.options import SplitOptions
from deepstate.datasets.schema import describe
from deepstate.datasets.splits import split_rows
from deepstate.datasets.task import ONE_CLASS, MultiLabel

TASK, CLASSES = MultiLabel(), ["card", "lost", "pin", "Über"]
SETS = st.lists(st.sets(st.sampled_from(CLASSES)), max_size=6)
WANTED = ["card|lost", "none", "pin"]


@given(SETS)
def test_a_set_of_classes_survives_its_label_and_its_marks(sets):
    labels = [TASK.label_of(classes) for classes in sets]
    assert [set(TASK.classes_of(label)) for label in labels] == sets
    assert TASK.labels_from(TASK.marks(labels, CLASSES), CLASSES) == labels


@pytest.mark.parametrize(
    ("labels", "voters", "settled"),
    [
        (["a|b", "a|c", "b|d"], 3, "a|b"),
        (["a", "b", "c"], 3, "none"),
        (["a|b", "a"], 2, None),
        (["a", "a"], 3, "a"),
        (["a|b", "a"], 3, None),
        (["none"], 2, None),
    ],
)
def test_votes_are_settled_class_by_class(labels, voters, settled):
    assert TASK.majority(labels, voters) == settled


def test_only_a_label_of_several_classes_is_renamed_in_its_parts():
    assert TASK.renamed("a|b|c", {"a": "z", "b": "c"}) == "c|z"
    assert ONE_CLASS.renamed("a|b", {"a": "z"}) == "a|b"


def lines(*labels, key="labels"):
    return "".join(json.dumps({"text": f"t {n}", key: x}) + "\n" for n, x in enumerate(labels))


def studio(*tasks):
    def annotation(person, choices):
        result = [{"from_name": "label", "value": {"choices": choices}}]
        return {"completed_by": person, "result": result}

    return json.dumps(
        [
            {"id": n, "data": {"text": f"t {n}"}, "annotations": [*map(annotation, "abc", said)]}
            for n, said in enumerate(tasks)
        ]
    )


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "text,label\nt 0,lost | card|Card\nt 1,\nt 2,pin\nt 3,card\n", {}),
        ("a.csv", "text,label\nt 0,lost;card\nt 1,None\nt 2,pin\n", {"label_separator": ";"}),
        ("a.csv", "text,card,lost,pin\nt 0,1,1,0\nt 1,0,0,0\nt 2,0,0,1\n", {}),
        ("a.jsonl", lines(["lost", "card"], [], ["pin"]), {}),
        ("a.jsonl", lines({"lost": 1, "card": 1}, {"pin": 0}, {"pin": 1}, key="cats"), {}),
        (
            "a.json",
            studio([["card", "lost"], ["card"], ["lost", "pin"]], [["none"]], [["pin"]]),
            {},
        ),
    ],
)
def test_labels_are_read_in_every_form(read, write, name, content, options):
    rows = read(write(name, content), multi_label=True, **options)
    mark = options.get("label_separator", "|")
    assert rows.table["label"].tolist()[:3] == [label.replace("|", mark) for label in WANTED]
    assert describe(rows).classes == ("card", "lost", "pin")


def test_lists_in_parquet_and_marks_in_arrays(read, tmp_path):
    table = pd.DataFrame({"text": ["t 0", "t 1", "t 2"], "label": [["lost", "card"], [], ["pin"]]})
    table.to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", multi_label=True).table["label"].tolist() == WANTED
    series, marks = np.random.default_rng(0).random((3, 20, 2)), [[1, 1, 0], [0, 0, 0], [0, 0, 1]]
    np.savez(tmp_path / "a.npz", x=series, y=marks, classes=CLASSES[:3])
    rows = read(tmp_path / "a.npz", multi_label=True, kind="series")
    assert rows.table["label"].tolist() == WANTED


def test_what_is_unclear_is_no_label(read_with_problems, write):
    labels = write("labels.csv", "id,label\na,x|y\nb,\nc,x|none\n")
    rows, problems = read_with_problems(
        write("a.csv", "id,text\na,t 0\nb,t 1\nc,t 2\nd,t 3\n"),
        multi_label=True,
        labels_path=str(labels),
    )
    assert rows.table["label"].tolist() == ["x|y", "none"]
    assert "beside a class" in problems[0] and "the label is missing" in problems[1]


def test_rare_combinations_are_held_out_too(read, write):
    marks = np.random.default_rng(0).random((200, 12)) < 0.3
    labels = [[f"c{n}" for n in np.flatnonzero(line)] for line in marks]
    rows = read(write("a.jsonl", lines(*labels)), multi_label=True)
    assert 24 <= (split_rows(rows, SplitOptions(), 0).table["split"] == "test").sum() <= 36


def columns_of(header, *rows):
    return f"text,{header}\n" + "".join(f"t {n},{row}\n" for n, row in enumerate(rows))


@pytest.mark.parametrize("one", ["1E+00", "\uff11", "TRUE", '"1,0"'])
def test_a_mark_in_any_spelling_and_under_the_name_of_a_time(read, write, one):
    table = columns_of("card,time,pin", f"{one},1,0", "0,0,0", "0,0,1")
    rows = read(write("a.csv", table), multi_label=True)
    assert rows.table["label"].tolist() == ["card|time", "none", "pin"]


def test_a_class_may_have_a_name_that_a_column_of_labels_often_has(read, write):
    table = columns_of("card,topic,pin", "1,1,0", "0,0,0", "0,0,1")
    rows = read(write("a.csv", table), multi_label=True)
    assert rows.table["label"].tolist() == ["card|topic", "none", "pin"]


@pytest.mark.parametrize("stray", ["NaN", "#REF!", "about 1"])
def test_a_stray_cell_costs_its_row_and_not_its_class(read_with_problems, write, stray):
    table = columns_of("card,lost,pin", "1,1,0", "0,0,0", "0,0,1", f"{stray},0,1")
    rows, problems = read_with_problems(write("a.csv", table), multi_label=True)
    assert rows.table["label"].tolist() == WANTED
    assert problems == ['a.csv, line 5: "card" is neither 0 nor 1']


def test_marks_that_are_no_class_are_named(read, write, caplog):
    table = columns_of("card,pin,likes,suggestion", "1,0,0,1", "0,1,0,0", "1,1,1,0", "0,0,7,0")
    assert describe(read(write("a.csv", table), multi_label=True)).classes == ("card", "pin")
    assert '"likes", "suggestion" is not read as a class' in caplog.text


def test_an_object_of_marks_names_its_classes(read, write):
    marks = [{"card": 1, "lost": 1, "pin": 0}, {"card": 0, "lost": 0, "pin": 0}]
    rows = read(write("a.jsonl", lines(*marks)), multi_label=True)
    assert rows.table["label"].tolist() == WANTED[:2]


@pytest.mark.parametrize("multi_label", [False, True])
def test_lists_of_two_marks_are_one_hot(read, write, multi_label):
    rows = read(write("a.jsonl", lines([1, 0], [0, 1], [1.0, 0.0])), multi_label=multi_label)
    assert rows.table["label"].tolist() == ["0", "1", "0"]
