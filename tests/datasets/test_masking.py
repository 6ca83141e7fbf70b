import random

import pytest
from pydantic import ValidationError
from stdnum import luhn

from deepstate.datasets.masking import mask_texts
from deepstate.datasets.options import DataOptions

ALL = DataOptions().mask
PERSONAL = {
    "[EMAIL]": ["anna.b+shop@mail.example.co.uk", "o'neil@example.org", "jürgen@müller.example"],
    "[CARD]": [
        *("4111111111111111", "4111 1111 1111 1111", "5500-0055-5555-5559"),
        *("3782 822463 10005", "4222222222222", "4111.1111.1111.1111"),
    ],
    "[ACCOUNT]": [
        *("DE89370400440532013000", "DE89 3704 0044 0532 0130 00", "gb82 west 1234 5698 7654 32"),
        *("NO9386011117947", "FR14 2004 1010 0505 0001 3M02 606"),
    ],
    "[PHONE]": [
        *("+1 415 555 0132", "(415) 555-0132", "415-555-0132", "415.555.0132", "4155550132"),
        *("1-800-555-0199", "+44 (0)20 7946 0958", "020 7946 0958", "07700 900123"),
        *("+4930901820", "0049 30 901820", "030/9018200", "01 23 45 67 89", "090-1234-5678"),
        *("+91 98765 43210", "98765 43210", "13800138000", "+1 (202) 555-0143"),
    ],
}


@pytest.mark.parametrize(
    ("value", "stand_in"), [(value, key) for key in PERSONAL for value in PERSONAL[key]]
)
@pytest.mark.parametrize(
    "form", ["{}", "use {} from now on", "it is ({}), thanks.", "番号は{}です"]
)
def test_personal_data_is_replaced_whole(value, stand_in, form):
    masked = mask_texts([form.format(value)], ALL)
    assert masked == [form.format(stand_in)] == mask_texts(masked, ALL)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("since 2024 4111 1111 1111 1111 12/26", "since 2024 [CARD] 12/26"),
        ("415-555-0132 415-555-0199", "[PHONE] [PHONE]"),
        (
            "account number is 31926819, sort code 60-16-13",
            "account number is [ACCOUNT], sort code [ACCOUNT]",
        ),
        ("call me on 555-0132", "call me on [PHONE]"),
        ("to BE68 5390 0754 7034 by monday", "to [ACCOUNT] by monday"),
    ],
)
def test_what_stands_beside_it_stays(text, masked):
    assert mask_texts([text], ALL) == [masked]


@pytest.mark.parametrize(
    "text",
    [
        *("on 2024-05-31 10:00:00", "on 01.02.2024 at 9", "on 01/02/2024 10:30", "from 1999-2004"),
        *(
            "I paid 1,200,000.50",
            "order 12345678",
            "agents 007 007 007",
            "order 1234 5678 9012 3456",
            "ip 192.168.100.200",
        ),
        *(
            "0.123456789",
            "3.14159265358979",
            "at 1700000000",
            "v10.15.7.1234",
            "0 1 2 3 4 5 6 7 8 9",
        ),
        *(
            "bump @angular/core@17.0.1",
            "meet @ 5.30",
            "commit 4111111a1111111",
            "account 2024-05-31",
        ),
    ],
)
def test_other_numbers_stay(text):
    assert mask_texts([text], ALL) == [text]


@pytest.mark.parametrize("gap", ["", " ", "-"])
def test_no_card_gets_through(gap):
    rng = random.Random(0)
    stems = [rng.choice("2456") + "".join(rng.choices("0123456789", k=14)) for _ in range(300)]
    cards = [stem + luhn.calc_check_digit(stem) for stem in stems]
    texts = [f"card {gap.join(card[n : n + 4] for n in range(0, 16, 4))} 09/27" for card in cards]
    assert {*mask_texts(texts, ALL)} == {"card [CARD] 09/27"}


def test_kinds_can_be_chosen_and_added():
    mask = DataOptions(mask=["email", {"order": r"ORD-\d+"}]).mask
    text = "a@example.org ORD-17 4111111111111111"
    assert mask_texts([text], mask) == ["[EMAIL] [ORDER] 4111111111111111"]
    for wrong, cause in ((["emial"], 'Did you mean "email"'), ([{"x": "("}], "regular expression")):
        with pytest.raises(ValidationError, match=cause):
            DataOptions(mask=wrong)


def test_rows_are_masked_as_they_are_read(write, read):
    path = write("d.csv", "text,label\nmail a@example.org,x\nmail b@example.org,x\nplain words,y\n")
    masked, raw = read(path).table, read(path, mask=[]).table
    assert masked["text"].tolist() == ["mail [EMAIL]", "mail [EMAIL]", "plain words"]
    assert raw["text"][0] == "mail a@example.org"
    # No id or digest is left from which the address could be worked out.
    for column in ("id", "digest"):
        assert masked[column][0] == masked[column][1] not in {*raw[column]}
        assert masked[column][2] == raw[column][2]
    named = read(write("n.csv", "id,text,label\nt1,mail a@example.org,x\n")).table
    assert named["id"].tolist() == ["t1"]
