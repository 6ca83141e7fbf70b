import pytest

from deepstate.benchmark.field.comparison import read_truth
from deepstate.datasets.options import DataOptions
from deepstate.errors import InputError


@pytest.fixture
def truth(tmp_path):
    def read(text, pool, **options):
        (tmp_path / "truth.csv").write_text(text)
        return read_truth(tmp_path / "truth.csv", DataOptions(**options), pool, ["Spam", "1"])

    return read


def test_answers_take_the_spelling_of_the_classes_and_the_pool(truth):
    text = "ID,intent\n7,spam \nb,1.0\nc,['new']\nd,[]\ne,cannot tell\nf,-1\nother,Spam\n"
    found = truth(text, ["007", *"bcdef"], missing_labels=["-1"])
    assert found == {"007": "Spam", "b": "1", "c": "new"}


def test_a_row_outside_the_pool_does_not_answer_for_one_like_it(truth):
    assert truth("id,label\naB,Spam\nAb,1\n", ["Ab"]) == {"Ab": "1"}


@pytest.mark.parametrize("rows", ["a,1\na,Spam", "b,1\na,\"['1', 'Spam']\"", "b,1\na,1,Spam"])
def test_two_labels_for_a_row_are_refused(truth, rows):
    with pytest.raises(InputError, match="line 3"):
        truth(f"id,label\n{rows}\n", ["a"])
