"""What the first file of a source shows is kept, and later files are read by it."""

import pytest

from deepstate.datasets.dialects import Dialects
from deepstate.datasets.options import DataOptions
from deepstate.datasets.schema import describe
from deepstate.errors import InputError

TEXTS = "ref,wording\nr1,where is my card\nr2,the lamp broke\nr3,send the bill\n"
BARE = "1\twhere is my card\n2\tthe lamp broke\n3\tsend the bill\n"


@pytest.fixture
def after(write, read, tmp_path):
    """Read a second file by what was stored of the first."""

    def read_second(first, second, ending="csv"):
        stored, dialects = tmp_path / "dialects.json", Dialects.under(DataOptions())
        rows = read(write(f"1.{ending}", first), labeled=False, dialects=dialects.of("pool"))
        dialects.write(stored)
        known = Dialects.under(DataOptions(), stored).of("pool")
        return read(
            write(f"2.{ending}", second), labeled=False, dialects=known, like=describe(rows)
        )

    return read_second


@pytest.mark.parametrize(
    ("first", "second", "texts"),
    [
        (TEXTS, "ref,message,wording\nr4,thanks for writing,help\n", ["help"]),
        (TEXTS, "wording;ref\nhelp, please;r4\n", ["help, please"]),
        (BARE, "4\thelp\n", ["help"]),
        ("play jazz\nis it cold\n", "a,1\nb,2\nc,3\n", ["a,1", "b,2", "c,3"]),
    ],
)
def test_later_texts_come_from_the_same_column(after, first, second, texts):
    assert after(first, second).table["text"].tolist() == texts


def test_a_later_list_of_texts_keeps_its_first_line(after):
    rows = after("play jazz\nis it cold\n", "question\nanother one\n", "txt")
    assert rows.table["text"].tolist() == ["question", "another one"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (TEXTS, "ref,reply\nr4,thanks for writing to us\n", 'no column "wording"'),
        (TEXTS, "r4,where is my lamp\nr5,it broke\n", 'no column "wording"'),
        (BARE, "id\ttext\n4\thelp\n", "has a header"),
        (BARE, "4\tanna\thelp me\n", "has 3 columns"),
        ("id;t;x\na;1;0.241\na;2;2.241\n", "id;t;x\nb;1;9,362\nb;2;1,500\n", '"9,362"'),
        ("id;t;x\na;1;0,241\na;2;2,241\n", "id;t;x\nb;1;9.362\nb;2;1.500\n", '"9.362"'),
        ("id,t,x\na,1,0.5\na,2,2.5\n", "id,x\nb,0.5\nb,1.5\n", 'no column "t"'),
    ],
)
def test_a_later_file_that_does_not_fit_is_refused(after, first, second, message):
    with pytest.raises(InputError, match=message):
        after(first, second)


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        ("id;t;x\na;1;0,5\na;2;2,25\n", "id;t;x\nb;1;9,375\nb;2;1,500\n", [9.375, 1.5]),
        (
            "id,date,x\na,30/01/2024,0.5\na,31/01/2024,1.5\n",
            "id,date,x\nb,01/02/2024,2.5\nb,02/01/2024,1.5\n",
            [1.5, 2.5],
        ),
        ("0.5,1.5,2.5\n0.5,1.5,2.5,3.5,4.5\n", "0.25,1.5\n", [0.25, 1.5]),
    ],
)
def test_what_is_unclear_alone_is_read_like_the_files_before(after, first, second, values):
    assert after(first, second).values.ravel().tolist() == values


def test_other_settings_start_anew(tmp_path):
    dialects, stored = Dialects.under(DataOptions()), tmp_path / "dialects.json"
    dialects.of("pool")
    dialects.write(stored)
    assert Dialects.under(DataOptions(bad_rows="set_aside"), stored).sources == {"pool": {}}
    assert Dialects.under(DataOptions(text_column="reply"), stored).sources == {}
