import json
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepstate.datasets import limits
from deepstate.datasets.schema import describe
from deepstate.errors import InputError


def test_parquet_ids_stay_whole(tmp_path, read):
    key = uuid.UUID(int=77)
    for ids, expected in (
        (pa.array([12345678901.0, 0.5]), ["12345678901", "0.5"]),
        (pa.array([key.bytes] * 2, pa.uuid()), [str(key)] * 2),
        (pa.array([key.bytes] * 2, pa.binary(16)), [str(key)] * 2),
    ):
        pq.write_table(pa.table({"id": ids, "text": ["a", "b"]}), tmp_path / "t.parquet")
        assert read(tmp_path / "t.parquet", labeled=False).table["id"].tolist() == expected


def test_parquet_labels_take_the_names_in_its_metadata(tmp_path, read_with_problems):
    def save(name, names, labels):
        about = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = pa.table({"text": [f"{name} {n}" for n in labels], "label": labels})
        table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
        pq.write_table(table, tmp_path / f"{name}.parquet")

    save("a", ["repair", "billing"], [1, 0, -1])
    save("b", ["billing", "repair"], [1])
    rows, problems = read_with_problems(tmp_path)
    assert rows.table["label"].tolist() == ["billing", "repair", "repair"]
    assert problems == ["a.parquet, row 3: the label is empty"]
    rows, _ = read_with_problems(tmp_path / "a.parquet")
    assert describe(rows).classes == ("repair", "billing")
    rows, _ = read_with_problems(tmp_path / "b.parquet", classes=["0", "1"])
    assert rows.table["label"].tolist() == ["1"]


def test_a_folder_partitioned_by_label(tmp_path, read):
    table = pd.DataFrame({"text": ["a b", "c d", "e f"], "label": ["in/out", "no go", "no go"]})
    table.to_parquet(tmp_path / "set", partition_cols=["label"])
    assert read(tmp_path / "set").table[["text", "label"]].equals(table)


def test_lists_in_parquet_cells_are_labels(tmp_path, read_with_problems):
    pd.DataFrame({"text": [*"abc"], "label": [["x"], [], ["x", "y"]]}).to_parquet(tmp_path / "t.pq")
    rows, problems = read_with_problems(tmp_path / "t.pq")
    assert (rows.table["label"].tolist(), len(problems)) == (["x"], 2)


ROWS = [{"text": "play jazz", "label": "music"}, {"text": "is it cold", "label": "weather"}]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_is_a_wrapper_or_one_row(write, read, indent):
    for content, rows in (
        ({"version": 1, "data": ROWS}, ROWS),
        (ROWS[0] | {"tags": ["a"]}, ROWS[:1]),
    ):
        found = read(write("t.json", json.dumps(content, indent=indent)))
        assert found.table[["text", "label"]].to_dict("records") == rows


@pytest.mark.parametrize("orient", ["dict", "list", "split", "index"])
def test_a_json_object_of_columns_is_no_row(write, read, orient):
    with pytest.raises(InputError, match='orient="records"'):
        read(write("t.json", json.dumps(pd.DataFrame(ROWS).to_dict(orient))), labeled=False)


def test_a_json_list_may_be_one_line_beyond_the_limit_of_a_line(write, read):
    rows = [row | {"notes": "x" * (limits.LINE // 2)} for row in ROWS]
    assert read(write("t.json", json.dumps(rows))).table["label"].tolist() == ["music", "weather"]


def test_texts_that_are_lists_get_a_warning(write, read, caplog):
    read(write("t.jsonl", '{"text": ["play", "jazz"]}\n' * 2), labeled=False)
    assert "JSON lists" in caplog.text


@pytest.mark.parametrize("header", ["text,intent,answer", "Text,Label,Answer"])
def test_a_rejected_label_is_none_under_any_name(write, read, header):
    path = write("t.csv", f"{header}\nplay jazz,music,Accept\nis it cold,music,Reject\n")
    assert read(path).table["text"].tolist() == ["play jazz"]


def test_tasks_that_nobody_answered_have_no_labels(write, read):
    tasks = [{"id": n, "data": {"text": f"some words {n}"}, "annotations": []} for n in range(4)]
    with pytest.raises(InputError, match="no column of labels"):
        read(write("t.json", json.dumps(tasks)))
