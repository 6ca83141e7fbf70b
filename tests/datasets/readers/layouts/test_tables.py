import json
import re

import numpy as np
import pandas as pd
import pytest

from deepstate.datasets.files import list_files
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import stop_on
from deepstate.datasets.readers.read import read_rows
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
        lines("{text},{label}", "0,1"),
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
    table = read(write("d.csv", "id,text,label\n007,a b,1\nNA,null,01\n1.0,None,EU\n")).table
    assert table["id"].tolist() == ["007", "NA", "1.0"]
    assert table["label"].tolist() == ["1", "01", "EU"]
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


GREETED = [f"{('Hello', 'Sorry')[n % 2]}, {text}" for n, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("p.txt", GREETED),
        ("p.csv", GREETED),
        ("p.txt", [f"{text}, thanks" for text in TEXTS]),
        ("p.txt", [f"{text};please" for text in TEXTS]),
        ("p.txt", ["Hello", *TEXTS, "Hello", "a\ttab", '"quoted"']),
        ("p.txt", ["Hi, question", *GREETED]),
        ("p.txt", [f"{text} for 1,200" for text in TEXTS]),
        ("p.txt", [*TEXTS, "date, time", *GREETED]),
        ("seq.in", GREETED),
    ],
)
def test_a_line_of_a_pool_is_one_text(write, read, name, texts):
    like = describe(read(write("labeled.csv", lines("{text},{label}", "text,label"))))
    assert (
        read(write(name, "\n".join(texts)), labeled=False, like=like).table["text"].tolist()
        == texts
    )


@pytest.mark.parametrize("form", ["{label}\t{text}", "{text};{label}", "{text}, {label}"])
def test_a_txt_with_labels_is_a_table(write, read, form):
    path = write("rows.txt", lines(form))
    rows = read(path)
    assert (rows.table["text"].tolist(), rows.table["label"].tolist()) == (TEXTS, LABELS)
    assert read(path, labeled=False, like=describe(rows)).table["text"].tolist() == TEXTS


@pytest.mark.parametrize("first", ["greeting\tgood morning", "question\twhat is the time now"])
def test_a_short_first_row_is_no_header(write, read, first):
    table = read(write("d.tsv", lines("{label}\t{text} now", first))).table
    assert table.loc[0, ["label", "text"]].tolist() == first.split("\t")


def test_a_header_of_unknown_words_is_pointed_out(write, read, caplog):
    assert len(read(write("d.csv", lines("{text},{label}", "frage,thema")))) == 6
    assert "data.header" in caplog.text


def test_two_unnamed_columns_of_prose_are_not_joined(write, read):
    with pytest.raises(InputError, match=r"data\.text_column"):
        read(write("p.tsv", lines("about topic {n}\t{text} now")), labeled=False)


def test_a_pool_says_when_it_leaves_words_out(write, read, caplog):
    like = describe(read(write("labeled.csv", lines("{text},{label}", "text,label"))))
    read(write("p.tsv", lines("{label}\t{text}")), labeled=False, like=like)
    assert "left out of the text" not in caplog.text
    read(write("p.tsv", lines("Hello\t{text}")), labeled=False, like=like)
    assert "left out of the text" in caplog.text


def test_texts_and_labels_in_two_files(write, read, read_with_problems):
    labels = str(write("labels.txt", "\n".join(LABELS)))
    rows = read(write("texts.txt", "\n".join(GREETED)), labels_path=labels)
    assert (rows.table["text"].tolist(), rows.table["label"].tolist()) == (GREETED, LABELS)
    with pytest.raises(InputError, match="6 labels for 4 rows"):
        read(write("texts.txt", "\n".join(TEXTS[:4])), labels_path=labels)
    labels = str(write("labels.txt", "a\nb\n\nd\n"))
    rows, problems = read_with_problems(write("t.txt", "1st\n\n3rd\n4th\n"), labels_path=labels)
    assert rows.table[["text", "label"]].values.tolist() == [["1st", "a"], ["4th", "d"]]
    assert problems == ["t.txt, line 3: the label is empty"]


def test_windows_1252_that_is_in_part_valid_utf_8(write, read):
    texts = ["zu groß… für mich", "die Farbe „weiß“", "»CAFÉ« à la carte", "«É» a IRMÃ«"]
    path = write("d.csv", "\n".join(["text", *texts]).encode("cp1252"))
    assert read(path, labeled=False).table["text"].tolist() == texts
    with pytest.raises(InputError, match="only partly UTF-8"):
        read(write("d.csv", "text\ncafé\n".encode() + "thé\n".encode("cp1252")), labeled=False)


def test_an_encoding_shows_late_in_a_file(write, read):
    path = write("p.txt", b"plain words\n" * 20_000 + "c'est du déjà vu".encode("cp1252"))
    assert read(path, labeled=False).table["text"].iloc[-1] == "c'est du déjà vu"


def test_a_pools_labels_are_no_step(write, read, caplog):
    path = write("x_TEST.tsv", "".join(f"{n % 2 + 1}\t0.5\t{n}.25\t-1.5\n" for n in range(6)))
    assert read(path, labeled=False).values[2].ravel().tolist() == [0.5, 2.25, -1.5]
    assert "seems to hold labels" in caplog.text
    assert read(path, labeled=False, label_column="").values.shape == (6, 4, 1)


def test_rows_that_are_marked_as_unlabeled(write, read, caplog):
    path = write("d.csv", "text,label\n" + "".join(f"text {n},{n % 4 - 1}\n" for n in range(8)))
    assert len(read(path)) == 8
    assert 'data.missing_labels to ["-1"]' in caplog.text
    assert describe(read(path, missing_labels=[-1])).classes == ("0", "1", "2")


@pytest.mark.parametrize("form", ["{n}, {text}", "1,20{n} for {text}"])
def test_a_line_of_a_txt_pool_keeps_its_first_number(write, read, form):
    found = read(write("pool.txt", lines(form)), labeled=False)
    assert found.table["text"].tolist() == lines(form).splitlines()


@pytest.mark.parametrize(
    ("content", "labeled", "setting"),
    [
        (lines("{text}", "question"), False, "data.header"),
        (lines("{text},please,{label}"), True, "data.text_column"),
    ],
)
def test_words_are_never_left_out_in_silence(write, read, caplog, content, labeled, setting):
    read(write("t.txt", content), labeled=labeled)
    assert any(setting in r.message and r.levelname == "WARNING" for r in caplog.records)


def test_fasttext_with_a_tab(write, read):
    found = read(write("t.txt", lines("__label__{label}\t{text}"))).table
    assert (found["text"].tolist(), found["label"].tolist()) == (TEXTS, LABELS)


def test_labels_in_scientific_notation_are_whole_numbers(tmp_path, read):
    steps = np.random.default_rng(0).normal(size=(6, 5))
    np.savetxt(tmp_path / "t.txt", np.column_stack([[-1, 12] * 3, steps]))
    assert read(tmp_path / "t.txt").table["label"].tolist() == ["-1", "12"] * 3


def test_a_pool_of_whole_numbers_may_have_labels_in_front(tmp_path, read, caplog):
    table = np.column_stack([[1, 2] * 6, np.arange(60).reshape(12, 5)])
    np.savetxt(tmp_path / "t.tsv", table, "%d", "\t")
    read(tmp_path / "t.tsv", labeled=False)
    assert 'the column "1" is read as a step' in caplog.text
    found = read(tmp_path / "t.tsv", labeled=False, label_column="1")
    assert np.array_equal(found.values[..., 0], table[:, 1:])


@pytest.mark.parametrize("form", ["{name}_{step}", "t{step}.{name}"])
def test_a_wide_table_of_several_channels(tmp_path, read, caplog, form):
    values = np.arange(4 * 11 * 2).reshape(4, 11, 2) / 2
    columns = {
        form.format(name=name, step=step): values[:, step, channel]
        for step in range(11)
        for channel, name in enumerate(["ax", "ay"])
    }
    table = pd.DataFrame(columns).sort_index(axis=1).assign(label=[*"abab"])
    table.to_csv(tmp_path / "t.csv", index=False)
    read(tmp_path / "t.csv")
    advised = json.loads(re.search(r"data\.channel_columns to (.*)\.", caplog.text)[1])
    found = read(tmp_path / "t.csv", channel_columns=advised)
    pool = read(tmp_path / "t.csv", labeled=False, like=describe(found), channel_columns=advised)
    assert np.array_equal(found.values, values) and np.array_equal(pool.values, values)


def test_a_table_a_recording_with_its_label_and_no_times(write, read, tmp_path):
    for name in ("run", "walk"):
        write(f"set/{name}.csv", "x,z,label\n" + "".join(f"{n},0.5,{name}\n" for n in range(5)))
    found = read(tmp_path / "set")
    assert (found.values.shape, found.table["label"].tolist()) == ((2, 5, 2), ["run", "walk"])


@pytest.mark.parametrize(
    ("classes", "mark"),
    [
        *((["0.0", "1.0"], mark) for mark in ("nan", "NA", "None", "?", "NULL")),
        *((["cat", "dog"], mark) for mark in ("nan", "<NA>", "\\N", "#N/A")),
    ],
)
def test_a_mark_for_a_missing_label_is_no_class(write, read, read_with_problems, classes, mark):
    labels = [*classes, mark] * 2
    path = write("d.csv", "text,label\n" + "".join(f"text {n},{x}\n" for n, x in enumerate(labels)))
    rows, problems = read_with_problems(path)
    assert describe(rows).classes == tuple(classes)
    assert [p[:35] for p in problems] == [f"d.csv, line {n}: the label is missing" for n in (4, 7)]
    assert len(read(path, missing_labels=[mark])) == 4
    assert len(read(path, classes=[*classes, mark])) == 6


def test_na_among_words_is_a_class(write, read):
    assert describe(read(write("d.csv", "text,label\na b,NA\nc d,EU\n"))).classes == ("EU", "NA")


SERIES = [np.random.default_rng(n).normal(size=5 + n % 7).round(3).tolist() for n in range(300)]
SERIES[-1] = [0.5] * 40


@pytest.mark.parametrize("names", [("slow", "fast"), ("1", "2")])
@pytest.mark.parametrize(
    ("header", "form", "mark"),
    [
        ("", "{label},{steps}", ","),
        ("", "{steps}\t{label}", "\t"),
        ("", "{label} {steps}", " "),
        ("", "{label};{steps};;", ";"),
        ("id,label,values\n", "s{n},{label},{steps}", ","),
        ("label,signal\n", "{label},{steps}", " "),
        ("label,signal\n", "{label},[{steps}]", " "),
    ],
)
def test_series_of_unequal_length_one_a_line(write, read, names, header, form, mark):
    rows = [
        form.format(n=n, label=names[n % 2], steps=mark.join(map(str, steps)))
        for n, steps in enumerate(SERIES)
    ]
    found = read(write("d.csv", header + "\n".join(rows)))
    assert found.table["label"].tolist() == [*names] * 150
    bare = write("p.csv", "\n".join(mark.join(map(str, steps)) for steps in SERIES))
    pool = read(bare, labeled=False, like=describe(found))
    for rows in (found, pool):
        assert rows.table["length"].tolist() == [*map(len, SERIES)]
        assert rows.values[3, :8, 0].tolist() == pytest.approx(SERIES[3])


def test_an_unnumbered_column_is_no_step(tmp_path, read):
    values = np.random.default_rng(0).normal(size=(6, 12))
    table = pd.DataFrame(values).add_prefix("v").assign(battery=range(6), label=[*"ababab"])
    table.to_csv(tmp_path / "t.csv", index=False)
    assert np.allclose(read(tmp_path / "t.csv").values[..., 0], values)


def test_a_pool_file_of_bad_rows_alone_can_be_set_aside(write, read, read_with_problems):
    like = describe(read(write("labeled.csv", lines("{text},{label}", "text,label"))))
    rows, problems = read_with_problems(write("p.jsonl", '{"text": "cut'), labeled=False, like=like)
    assert (len(rows), problems) == (0, ["p.jsonl, line 1: the line is not valid JSON"])


def test_good_rows_below_many_bad_ones_are_kept(write, read_with_problems):
    content = '{"text": cut\n' * 300 + '{"text": "play jazz"}\n{"text": cut\n'
    rows, problems = read_with_problems(write("p.jsonl", content), labeled=False)
    assert (rows.table["text"].tolist(), len(problems)) == (["play jazz"], 301)


def test_a_bad_first_line_is_no_title(write, read_with_problems):
    rows, problems = read_with_problems(write("d.csv", '"cut,music\n' + lines("{text},{label}")))
    assert (len(rows), problems) == (6, ["d.csv, line 1: a quote is opened and never closed"])


def test_a_shard_of_bad_lines_among_decimal_commas(write, read_with_problems):
    path = write("p.csv", "t0;t1;t2\n0,5;1,5;2,5\n1,5;2,5;3,5\n0,5;1,5;2,5;3,5\n")
    rows, problems = read_with_problems(path, labeled=False, shard_rows=2)
    assert (len(rows), [problem[:13] for problem in problems]) == (2, ["p.csv, line 4"])


def test_lists_take_their_labels_from_another_file(write, read):
    path = write("d.jsonl", '{"x": [1.5, 2]}\n{"x": [3, 4.5, 5]}\n')
    rows = read(path, labels_path=str(write("labels.txt", "a\nb\n")))
    assert rows.table[["label", "length"]].values.tolist() == [["a", 2], ["b", 3]]


def test_a_last_line_of_totals_is_no_row(read, write):
    table = "label,t0,t1,t2\n1,0.5,0.1,0.2\n2,0.4,0.3,0.1\n"
    rows = read(write("a.csv", table + "Total,0.9,0.4,0.3\n"))
    assert rows.table["label"].tolist() == ["1", "2"]
    rows = read(write("b.csv", table + "sum,0.9,0.4,0.3\nsum,0.1,0.4,0.3\n"))
    assert rows.table["label"].tolist() == ["1", "2", "sum", "sum"]


def test_an_id_with_two_labels_in_their_own_file_is_warned_of(read, write, caplog):
    labels = write("labels.csv", "id,label\na,x\na,y\nb,x\n")
    rows = read(write("a.csv", "id,text\na,t 0\nb,t 1\n"), labels_path=str(labels))
    assert rows.table["label"].tolist() == ["y", "x"]
    assert "several labels, of which the last counts" in caplog.text


def test_a_json_list_below_a_comment_is_no_text(read, write):
    with pytest.raises(InputError, match="not valid JSON"):
        read(write("a.json", '// exported\n[{"text": "t 0"}, {"text": "t 1"}]\n'), labeled=False)
