import numpy as np
import pytest

from deepstate.datasets.content import content_keys, make_rows, text_digests, text_keys
from deepstate.datasets.options import SplitOptions
from deepstate.datasets.splits import split_rows


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Where is my card?", " WHERE  is\tmy card ? "),
        ("Straße", "STRASSE"),
        ("café ﬁn", "CAFE\u0301 FIN"),
        ("\u0131l\u0131k İzmir", "ILIK izmir"),
        ("\uff21\uff22 c\u200bd", "ab cd"),
    ],
)
def test_spellings_of_a_text_share_a_key_and_not_a_digest(one, other):
    assert len({*text_keys([one, other])}) == 1
    assert len({*text_digests([one, other])}) == 2


def test_other_words_have_another_key():
    assert len({*text_keys(["now here", "nowhere", "now here!", "nów here"])}) == 4


def test_stored_ids_stay_what_they_were():
    assert make_rows("text", ["abc"]).table["id"][0] == "row-ba7816bf8f01cfea"


def test_an_arrays_key_is_its_digest():
    table = make_rows("image", np.eye(3)[:, None]).table
    assert content_keys(table).equals(table["digest"])


def test_a_text_in_two_letter_cases_lies_in_one_split():
    texts = [f"message number {n}" for n in range(60)]
    rows = make_rows("text", [*texts, *map(str.upper, texts)], label=["a", "b"] * 60)
    splits = split_rows(rows, SplitOptions(), 0).table["split"]
    assert splits[:60].tolist() == splits[60:].tolist()
