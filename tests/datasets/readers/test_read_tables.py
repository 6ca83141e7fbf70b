import re

import numpy as np
import pandas as pd
import pytest

from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.read import list_files, read_rows, stop_on
from deepstate.datasets.schema import describe
from deepstate.errors import InputError

TEXTS = [
    "play some jazz",
    "is it raining",
    "play it again",
    "how cold is it",
    "turn it up",
    "any sun",
]
LABELS = ["music", "weather"] * 3


def lines(form, header=""):
    rows = (form.format(n=n, text=t, label=LABELS[n]) for n, t in enumerate(TEXTS))
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


@pytest.mark.parametrize(
    "content",
    [
        lines("{text},{label}", "text,label"),
        lines("{label};{text}", " Intent ; UTTERANCE"),
        lines("{n},{text},{label}", ",sentence,category"),
        lines("{text},{label}", "Anfrage,Thema"),
        lines("2024-01-0{n},5,{text},{label}", "date,stars,review,sentiment"),
        lines("{text},{label}"),
        lines("{label}\t{text}"),
        lines("{text}, {label}"),
        lines('{{"body": "{text}", "target": "{label}"}}'),
    ],
    ids=lambda content: content[:25],
)
def test_plain_columns_are_detected(write, read, content):
    rows = read(write("data.csv", content))
    assert (rows.table["text"].tolist(), rows.table["label"].tolist()) == (TEXTS, LABELS)


def test_unclear_columns_must_be_named(write, read):
    path = write("data.csv", lines("item {n},{text},{label},{label}", "head,tail,topic,intent"))
    with pytest.raises(InputError, match=r'"head", "tail".*data\.text_column'):
        read(path, label_column="topic")
    with pytest.raises(InputError, match=r"data\.label_column"):
        read(path, text_column="tail")
    with pytest.raises(InputError, match='Did you mean "topic"'):
        read(path, text_column="tail", label_column="topik")
    assert (
        read(path, text_column=["head", 2], label_column=3).table["text"][0] == "item 0 " + TEXTS[0]
    )


def test_ids_and_labels_stay_as_typed(write, read):
    table = read(write("d.csv", "id,text,label\n007,a b,1\nNA,null,01\n1.0,None,NA\n")).table
    assert table["id"].tolist() == ["007", "NA", "1.0"]
    assert table["label"].tolist() == ["1", "01", "NA"]
    assert table["text"].tolist() == ["a b", "null", "None"]


def test_labels_take_their_usual_spelling(write, read):
    path = write("d.csv", "text,label\na, SPAM \nb,Spam\nc,Spam\nd,A\ne,a\n")
    assert read(path, shard_rows=1).table["label"].tolist() == ["Spam"] * 3 + ["A", "a"]
    like = describe(read(write("first.csv", "text,label\nx,spam\n")))
    assert read(path, like=like).table["label"][0] == "spam"


def test_ids_derive_from_content_alone(write, read):
    first = read(write("a.csv", "text\ncafé  au lait\nother\n"), labeled=False).table["id"]
    second = read(write("b.txt", "new\ncafe\u0301 au lait \n"), labeled=False).table["id"]
    assert first[0] == second[1] != first[1]
    assert re.fullmatch("row-[0-9a-f]{16}", first[0])


def test_a_pool_never_shows_its_labels(write, read):
    content = lines("{text},{label},test,g", "text,label,split,group") + "unlabeled one,,,g\n"
    table = read(write("pool.csv", content), labeled=False).table
    assert set(table.columns) == {"id", "digest", "source", "line", "text", "group"}
    assert len(table) == 7


def test_bad_rows_are_named_and_left_out(write, read_with_problems):
    content = (
        'id,text,label\n1,good,a\n2,  ,a\n3,no label,\n,no id,a\n5,a, b,c\n6,far too long,a\n7,"cut'
    )
    path = write("d.csv", content)
    rows, problems = read_with_problems(path, max_text_length=10)
    assert rows.table["id"].tolist() == ["1"]
    reasons = [
        "text is empty",
        "label is empty",
        "id is empty",
        "4 cells",
        "12 characters",
        "quote",
    ]
    for line, (problem, reason) in enumerate(zip(problems, reasons, strict=True), 3):
        assert problem.startswith(f"d.csv, line {line}: ")
        assert reason in problem
    with pytest.raises(InputError, match=r"(?s)line 3.*set_aside"):
        stop_on(next(read_rows(path, DataOptions(), labeled=True)).problems)


def test_a_folder_lists_its_data_alone(write, tmp_path):
    for name in (".x.csv", "~$b.xlsx", "c.csv.part", "c.tmp.csv", "README.txt", "__MACOSX/a.csv"):
        write(name, "")
    wanted = [write(name, "") for name in ("a.CSV", "day 2/b.jsonl.gz", "t10k-images-idx3-ubyte")]
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list_files(tmp_path) == wanted
    with pytest.raises(InputError, match="does not exist"):
        list_files(tmp_path / "none")


def test_a_growing_pool_is_read_in_shards(write, tmp_path):
    files = [write(f"day/{n}.csv", f"text\nfirst of {n}\nsecond of {n}\n") for n in range(5)]
    write("empty.csv", "")
    chunks = list(read_rows(tmp_path, DataOptions(), labeled=False, shard_rows=4))
    assert [len(chunk.rows) for chunk in chunks] == [4, 4, 2]
    (new,) = read_rows(tmp_path, DataOptions(), labeled=False, files=files[4:])
    assert new.rows.table[["source", "line"]].values.tolist() == [
        ["day/4.csv", 2],
        ["day/4.csv", 3],
    ]


def test_own_splits_come_from_a_column_or_from_file_names(write, read, tmp_path):
    for name in ("train", "dev", "test"):
        write(f"set/{name}.csv", f"text,label\n{name} it,a\n")
    assert read(tmp_path / "set").table["split"].tolist() == ["validation", "test", "train"]
    path = write("d.csv", "text,label,Split\na,x,Training\nb,x,VAL\nc,x,\n")
    assert read(path).table["split"].tolist() == ["train", "validation", ""]
    assert "split" not in read(path, split_column="").table


def test_a_table_of_pixels(tmp_path, read):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 784))
    table = pd.DataFrame(pixels).add_prefix("pixel")
    table.assign(label=[1, 2] * 3).sort_index(axis=1).to_csv(tmp_path / "d.csv", index=False)
    rows = read(tmp_path / "d.csv")
    assert rows.kind == "image"
    assert np.array_equal(rows.values, pixels.reshape(6, 28, 28))


@pytest.mark.parametrize("mark", ["\t", "  "])
def test_a_table_of_series_with_no_header(write, read, mark):
    content = "".join(f"{n % 2} {n}.5 2.25 -3e2\n".replace(" ", mark) for n in range(8))
    path = write("ucr.txt", content)
    rows = read(path)
    assert rows.table["label"].tolist() == ["0", "1"] * 4
    assert rows.values[3].ravel().tolist() == [3.5, 2.25, -300]
    assert np.array_equal(read(path, labeled=False, like=describe(rows)).values, rows.values)


def test_a_file_sorted_by_class(write, read):
    content = "".join(f"{n},the text {n},{'ab'[n // 250]}\n" for n in range(500))
    assert describe(read(write("d.csv", content))).classes == ("a", "b")


def test_lists_of_numbers(write, read_with_problems, read, tmp_path):
    table = pd.DataFrame({"x": [[1, 2.5], [3, 4, 5], [1, 2]], "y": [[6, 7], [8, 9, 1], [1]]})
    table = table.assign(label=list("aba"))
    table.to_parquet(tmp_path / "d.parquet")
    for path in (
        tmp_path / "d.parquet",
        write("d.jsonl", table.to_json(orient="records", lines=True)),
    ):
        rows, problems = read_with_problems(path)
        assert rows.values.tolist() == [[[1, 6], [2.5, 7], [0, 0]], [[3, 8], [4, 9], [5, 1]]]
        assert (rows.table["length"].tolist(), len(problems)) == ([2, 3], 1)
    image = write("i.jsonl", f'{{"pixels": {np.eye(8).tolist()}}}')
    assert np.array_equal(read(image, labeled=False).values, [np.eye(8)])
    assert read(write("t.csv", "body\n[1] see this\n[2] and that\n"), labeled=False).kind == "text"


def test_public_files(shared, read):
    assert len(read(shared / "data/banking77/train.csv")) == 10_003
    news = read(shared / "data/agnews/test.csv")
    assert (len(news), describe(news).classes) == (7_600, ("1", "2", "3", "4"))
