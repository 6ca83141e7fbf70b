import numpy as np
import pytest

from deepstate.datasets.schema import Schema, describe
from deepstate.errors import InputError

DOCUMENTS = {
    "bad/1.txt": "Late, and torn.\n\nNever again, thanks.",
    "bad/2.txt": "Broke",
    "good/1.txt": 'Works well.\n"Five stars", I say.',
}


@pytest.mark.parametrize("around", ["", "reviews/", "reviews/train/"])
def test_a_file_a_document(write, read, tmp_path, around):
    for name, text in DOCUMENTS.items():
        write(f"labeled/{around}{name}", text)
        write(f"pool/{name.replace('/', '-')}", text)
    rows = read(tmp_path / "labeled")
    assert rows.table["text"].tolist() == list(DOCUMENTS.values())
    assert rows.table["label"].tolist() == ["bad", "bad", "good"]
    like = Schema.from_json(describe(rows).to_json())
    assert read(tmp_path / "pool", labeled=False, like=like).table["id"].equals(rows.table["id"])


def test_a_pool_of_txt_files_says_how_it_was_read(write, read, tmp_path, caplog):
    for name, text in DOCUMENTS.items():
        write(name, text)
    assert len(read(tmp_path, labeled=False)) == 5
    assert "data.txt" in caplog.text
    assert len(read(tmp_path, labeled=False, txt="documents")) == 3


def test_documents_listed_in_a_table(write, read, tmp_path):
    write("docs/a.txt", "one\ntwo")
    write("docs/b.txt", "three")
    table = write("answers.csv", "file,label\nb.txt,y\na.txt,x\n")
    rows = read(tmp_path / "docs", labels_path=str(table))
    assert rows.table[["text", "label"]].values.tolist() == [["three", "y"], ["one\ntwo", "x"]]


def test_tables_in_folders_stay_tables(write, read, tmp_path):
    for day in ("monday", "tuesday"):
        write(f"{day}/rows.txt", "".join(f"{day} no {n}\t{'ab'[n % 2]}\n" for n in range(6)))
    assert describe(read(tmp_path)).classes == ("a", "b")


VALUES = np.arange(12).reshape(6, 2) + 0.5


@pytest.mark.parametrize(
    ("ending", "header", "line"),
    [("csv", "time,ax,ay\n", "{t},{0},{1}"), ("csv", "x,y\n", "{0},{1}"), ("txt", "", "{0} {1}")],
)
def test_a_file_a_recording(write, read, tmp_path, ending, header, line):
    def save(name, values):
        steps = (line.format(*step, t=t) for t, step in enumerate(values))
        write(f"{name}.{ending}", header + "\n".join(steps))

    for name, values in (("run/a", VALUES), ("sit/a", -VALUES[:4])):
        save(f"labeled/{name}", values)
        save(f"flat/{name[:3]}1", values)
    rows = read(tmp_path / "labeled")
    assert rows.table[["id", "label", "length"]].values.tolist() == [
        ["run/a", "run", 6],
        ["sit/a", "sit", 4],
    ]
    assert np.array_equal(rows.values[0], VALUES)
    pool = read(tmp_path / "flat", labeled=False, like=describe(rows))
    assert np.array_equal(pool.values, rows.values)
    table = write("answers.csv", f"file,label\nsit1.{ending},sit\nrun1.{ending},run\n")
    listed = read(tmp_path / "flat", labels_path=str(table))
    assert listed.table["label"].tolist() == ["run", "sit"]


def test_a_folder_around_tables_is_no_class(write, read, tmp_path):
    write("ucr/Waves/w.tsv", "".join(f"{n % 2}\t0.5\t{n}.5\t2.5\n" for n in range(9)))
    assert describe(read(tmp_path / "ucr")).classes == ("0", "1")
    for day in ("monday", "tuesday"):
        steps = (f"{day}{n // 2},{n},{n}.5,{'ab'[n // 2]}\n" for n in range(4))
        write(f"long/{day}/steps.csv", "id,time,x,mode\n" + "".join(steps))
    assert describe(read(tmp_path / "long")).classes == ("a", "b")


def test_an_array_a_recording(read, tmp_path):
    for name, values in (("run", VALUES), ("sit", VALUES[:4])):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "1.npy", values)
    rows = read(tmp_path)
    assert rows.table[["label", "length"]].values.tolist() == [["run", 6], ["sit", 4]]
    pool = read(tmp_path / "run", labeled=False, like=describe(rows))
    assert np.array_equal(pool.values, [VALUES])


def test_a_folder_of_unread_types_is_named(write, read, tmp_path):
    for name in ("yes/1.wav", "no/2.wav", "README.md"):
        write(name, "RIFF")
    for labeled in (True, False):
        with pytest.raises(InputError, match=r"only 2 \.wav files"):
            read(tmp_path, labeled=labeled)
