import pytest

from deepstate.datasets.schema import describe
from deepstate.errors import InputError

PAIRS = [["it's late, again", "late"], ["all good", "fine"]]
ARFF = """% Tickets
@RELATION t
@attribute words string
@attribute @@class@@ {late,fine}
@data
'it\\'s late, again',late
"all good",fine
"""
TS = "# Walks\n@problemName W\n@classLabel true a b\n@data\n1,2,.5:4,5,6:a\n7,8:9,10:b\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.arff", ARFF),
        ("t.train", "__label__late it's late, again\n\n__label__fine all good\n"),
        ("t.txt", "it's late, again __label__late\n__label__fine , all good\n"),
    ],
    ids=["arff", "fasttext", "fasttext in other places"],
)
def test_texts_come_without_markup(write, read, name, content):
    rows = read(write(name, content))
    assert rows.table[["text", "label"]].values.tolist() == PAIRS
    assert read(write(name, content), labeled=False).table["digest"].equals(rows.table["digest"])


def test_series_of_sktime_and_weka(write, read):
    rows = read(write("w.ts", TS))
    assert rows.values.tolist() == [[[1, 4], [2, 5], [0.5, 6]], [[7, 9], [8, 10], [0, 0]]]
    assert rows.table[["label", "length"]].values.tolist() == [["a", 3], ["b", 2]]
    steps = "".join(f"@attribute att{n} numeric\n" for n in (1, 2, 3))
    weka = f"@relation w\n{steps}@attribute target {{1,2}}\n@data\n0.5,2,3,1\n4,5,6,2\n"
    rows = read(write("w.arff", weka))
    assert (rows.values[..., 0].tolist(), describe(rows).classes) == (
        [[0.5, 2, 3], [4, 5, 6]],
        ("1", "2"),
    )


def test_bad_rows_are_named_by_line(write, read_with_problems):
    _, problems = read_with_problems(write("w.ts", TS + "1,?:2,3:a\n1,x:2,3:a\n"))
    assert [problem[:12] for problem in problems] == ["w.ts, line 7", "w.ts, line 8"]
    _, problems = read_with_problems(write("f.txt", "__label__a x\n__label__a __label__b y\n"))
    assert problems == ["f.txt, line 2: the row has several labels (a, b), where one is needed"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("nlu.yml", "nlu:\n- intent: greet\n", "is YAML"),
        ("a.txt", '<?xml version="1.0"?>\n<rows/>\n', "is XML"),
        ("a.txt", "1 1:0.5 2:3\n-1 2:1\n", "is LIBSVM"),
        ("a.txt", "%PDF-1.4\n1 0 obj\n", "is a PDF"),
        ("a.sql", "INSERT INTO t VALUES (1);\n", "is SQL"),
        ("a.csv", "<!DOCTYPE html>\n<html lang=en>\n", "web page"),
        ("w.ts", TS, "lists of numbers, but the labeled data holds texts"),
        ("w.ts", TS.replace("@data", "@timeStamps true\n@data"), "time stamps"),
        ("t.arff", ARFF + "'more',lost\n", "line 8 is not ARFF"),
        *(
            (name, "version https://git-lfs.github.com/spec/v1\noid sha256:4d\n", "git lfs pull")
            for name in ("a.csv", "a.npz", "a.parquet", "a.txt")
        ),
    ],
    ids=lambda value: value[:12],
)
def test_no_other_format_passes_for_texts(write, read, name, content, message):
    like = describe(read(write("labeled.csv", "text,label\nsome words,a\n")))
    with pytest.raises(InputError, match=message):
        read(write(name, content), labeled=False, like=like)
