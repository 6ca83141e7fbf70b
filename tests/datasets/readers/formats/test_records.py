import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def test_parquet_ids_stay_whole(tmp_path, read):
    key = uuid.UUID(int=77)
    for ids, expected in (
        (pa.array([12345678901.0, 0.5]), ["12345678901", "0.5"]),
        (pa.array([key.bytes] * 2, pa.uuid()), [str(key)] * 2),
    ):
        pq.write_table(pa.table({"id": ids, "text": ["a", "b"]}), tmp_path / "t.parquet")
        assert read(tmp_path / "t.parquet", labeled=False).table["id"].tolist() == expected


def test_a_folder_partitioned_by_label(tmp_path, read):
    table = pd.DataFrame({"text": ["a b", "c d", "e f"], "label": ["in/out", "no go", "no go"]})
    table.to_parquet(tmp_path / "set", partition_cols=["label"])
    assert read(tmp_path / "set").table[["text", "label"]].equals(table)


def test_lists_in_parquet_cells_are_labels(tmp_path, read_with_problems):
    pd.DataFrame({"text": [*"abc"], "label": [["x"], [], ["x", "y"]]}).to_parquet(tmp_path / "t.pq")
    rows, problems = read_with_problems(tmp_path / "t.pq")
    assert (rows.table["label"].tolist(), len(problems)) == (["x"], 2)
