"""Each limit that no setting moves, made small. perf/limits.py tries them at their real size."""

import gzip

import openpyxl
import pandas as pd
import pytest

from deepstate.datasets import limits
from deepstate.errors import InputError

STEPS = "id,time,x,label\n" + "".join(f"a,{n},0.5,p\n" for n in range(40))


@pytest.mark.parametrize(
    ("limit", "content", "options", "message"),
    [
        ("LINE", 'text,label\nfine,a\n"' + "word\n" * 30 + '",a\n', {}, "line 3: the cell"),
        ("BLANK_ROWS", gzip.compress(b"text,label\na,b\n" + b"\n" * 99), {}, "blank rows"),
        ("CLASSES", "text,label\n" + "".join(f"a,c{n}\n" for n in range(31)), {}, "31 classes"),
        ("ADDED_BYTES", STEPS + "b,1,0.5,q\n", {}, "padding"),
        ("ADDED_BYTES", STEPS, {"window": 9, "stride": 1}, r"data\.stride"),
        ("LINE", STEPS, {"max_steps": 10}, r'"a" has over 10 steps.*data\.window'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_past_a_limit_a_table_is_refused(
    write, read, monkeypatch, limit, content, options, message
):
    monkeypatch.setattr(limits, limit, 30)
    with pytest.raises(InputError, match=message):
        read(write("t.csv", content), **options)


def test_a_long_class_name_is_not_repeated(write, read_with_problems):
    _, problems = read_with_problems(write("t.csv", f"text,label\na,b\nc,{'x' * 501}\n"))
    assert problems == ["t.csv, line 3: the label has over 500 characters (see data.label_column)"]


def test_a_large_cell_in_parquet(tmp_path, read, monkeypatch):
    monkeypatch.setattr(limits, "LINE", 30)
    pd.DataFrame({"text": ["a", "b" * 31]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"A cell of t\.parquet has over 30"):
        read(tmp_path / "t.parquet", labeled=False)


def test_a_workbook_of_empty_rows(tmp_path, read, monkeypatch):
    monkeypatch.setattr(limits, "EMPTY_WORKBOOK_BYTES", 100)
    book = openpyxl.Workbook()
    for text in ("text", "some words"):
        book.active.append([text])
    book.save(tmp_path / "t.xlsx")
    assert len(read(tmp_path / "t.xlsx", labeled=False)) == 1
    for row in range(3, 900):
        book.active.row_dimensions[row].height = 20
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="empty rows"):
        read(tmp_path / "t.xlsx", labeled=False)
