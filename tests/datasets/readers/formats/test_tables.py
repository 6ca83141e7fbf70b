import csv
import gzip
import io
import json
import pickle

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.datasets import limits
from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.formats.table_file import TableFile
from deepstate.datasets.readers.formats.tables import read_table, stream_table
from deepstate.errors import InputError

HEADER = ["id", "text", "label"]
ROWS = [
    ["007", "Café, s\u2019il vous plaît", "1"],
    ["NA", 'two\nlines; "quoted"', "2"],
    ["1e5", "=1+1 for 5 €", "1"],
]


def delimited(rows, delimiter=",", **dialect):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return stream.getvalue()


CLEAN = delimited([HEADER, *ROWS])
SAVED = {
    "semicolons": delimited([HEADER, *ROWS], ";"),
    "tabs": delimited([HEADER, *ROWS], "\t"),
    "bars": delimited([HEADER, *ROWS], "|"),
    "all quoted": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "separator hint": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Export of 3 May, by text\n\n" + CLEAN,
    "padded title": delimited([["Labels", "", ""], ["", "", ""], HEADER, *ROWS], ";"),
    "blank rows": delimited([HEADER, [], ROWS[0], ["", " ", ""], *ROWS[1:], []]),
    "empty columns": delimited([[*row, "", ""] for row in [HEADER, *ROWS]]),
    "joined files": delimited([HEADER, ROWS[0]]) + "\ufeff" + delimited([HEADER, *ROWS[1:]]),
    "gzip": gzip.compress(CLEAN.encode()),
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "json lines": "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS),
    "json list": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1),
    "parquet": pd.DataFrame(ROWS, columns=HEADER, index=[5, 9, 2]).to_parquet(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_alike_however_it_was_saved(write, how):
    table = read_table(write("table.csv", SAVED[how]))
    assert (table.columns, table.rows) == (HEADER, ROWS)


def test_lines_are_those_of_the_file(write):
    assert read_table(write("table.csv", SAVED["title"])).lines == [4, 5, 7]


def test_columns_are_found_whatever_their_case_and_spaces(write):
    table = read_table(write("table.csv", "Batch 3\n Row ID ,ANSWER\nx,y\n"), expect=["answer"])
    assert [table.find(name) for name in ("row_id", "answer", "text")] == [0, 1, None]


@given(
    st.lists(st.text(" ab,;\t\"\n'é\\", min_size=1).filter(str.strip), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_any_text_survives(tmp_path_factory, texts, delimiter):
    rows = [[f"r{number}", text, "a"] for number, text in enumerate(texts)]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(delimited([HEADER, *rows], delimiter), "utf-8")
    assert [row[1].strip() for row in read_table(path).rows] == [text.strip() for text in texts]


@pytest.mark.parametrize(
    "header", ["", "text\n", "Text\n", "Export\n\ntext\n", "Anfrage\n", "Pool of May\nUtterance\n"]
)
def test_one_column_keeps_its_commas(write, header):
    texts = ["well, play it", "yes, no, or maybe", "it costs 1,200 now", '"Jazz" is all, thanks']
    table = read_table(write("pool.csv", header + "\n".join(texts)))
    assert table.rows == [[text] for text in texts]


def test_one_comma_in_every_text_is_still_one_column(write):
    texts = ["well, play it", "no, stop that", "hello, question", "fine, go on"]
    assert read_table(write("pool.csv", "\n".join(texts))).rows == [[text] for text in texts]


def test_a_label_is_not_taken_for_a_header(write):
    table = read_table(write("t.csv", "why,question\nnice one,comment\nhow,question\nok,comment\n"))
    assert (table.header, len(table.rows)) == (False, 4)


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ('1\t"open quote\ta', '"open quote'),
        ('1,"he said \\"hi\\", twice",a', 'he said "hi", twice'),
        ('1, "yes, please", a', "yes, please"),
    ],
)
def test_loose_quotes_do_not_swallow_the_next_row(write, line, text):
    mark = line[1]
    table = read_table(write("t.csv", f'{mark.join(HEADER)}\n{line}\n2{mark}say "x"{mark}b\n'))
    assert [row[1] for row in table.rows] == [text, 'say "x"']


def test_two_stray_quotes_in_tsv_do_not_join_rows(write):
    table = read_table(write("t.tsv", 'text\tlabel\n"open\ta\nplain\tb\n5 feet 2"\ta\n'))
    assert [row[0] for row in table.rows] == ['"open', "plain", '5 feet 2"']


def test_json_numbers_stay_as_typed(write):
    table = read_table(write("t.jsonl", '{"id": 1.10, "data": {"text": null}}\n{"label": 1}\n'))
    assert table.columns == ["id", "data.text", "label"]
    assert table.rows == [["1.10", "", ""], ["", "", "1"]]


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    sheet = book.create_sheet("Rows")
    for row in (["Batch 1"], [], HEADER, [7, "a_x000D_\nb", 1.0], ["NA", True, None]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "renamed.csv")
    table = read_table(tmp_path / "renamed.csv")
    assert table.rows == [["007", "a\nb", "1"], ["NA", "TRUE", ""]]
    assert table.lines == [4, 5]
    with pytest.raises(InputError, match='Did you mean "Rows"'):
        read_table(tmp_path / "renamed.csv", sheet="Row")
    book.copy_worksheet(sheet)
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read_table(tmp_path / "two.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"a": 1}), "pickle"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "Save it as xlsx"),
        (SAVED["parquet"][:-20], "damaged"),
        (SAVED["gzip"][:-20], "damaged"),
        (b"PK\x03\x04 cut", "damaged"),
        (bytes(500), "not a table"),
        (CLEAN + '4,"cut sho', "line 6: a quote is opened"),
        ('{"text": "a"}\n{"text": ', "line 2: the line is not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_cannot_be_read_is_explained(write, content, message):
    with pytest.raises(InputError, match=message):
        read_table(write("t.csv", content))


def test_limits(write, monkeypatch):
    packed = write("t.csv.gz", gzip.compress(b"text\n" + b"some words\n" * 100_000))
    with pytest.raises(InputError, match=r"data\.max_unpacked_gb"):
        list(stream_table(TableFile(packed, DataOptions(max_unpacked_gb=1e-4))).records)
    monkeypatch.setattr(limits, "HARMLESS_BYTES", 1000)
    with pytest.raises(InputError, match="500 times its size"):
        read_table(write("bomb.csv", gzip.compress(b"\n" * 2_000_000)))
    monkeypatch.setattr(limits, "LINE", 100)
    with pytest.raises(InputError, match="line 2 has over 100 characters"):
        read_table(write("t.csv", "text\n" + "a" * 200))
