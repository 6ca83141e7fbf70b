import pandas as pd
import pytest

from deepstate.datasets.languages import is_english, language_of, terms

TEXTS = {
    "en": "why was my card declined at the shop",
    "de": "warum wurde meine Karte in dem Laden abgelehnt",
    "nl": "is het mogelijk dat mijn kaart is geweigerd of niet",
    "pl": "czy to moja karta i dlaczego to nie działa",
    "ja": "カードが使えないのはなぜですか",
    "th": "ทำไมบัตรของฉันถูกปฏิเสธ",
}


@pytest.mark.parametrize("language", TEXTS)
def test_a_language_is_told_alone_and_as_a_tenth_of_english_texts(language):
    assert language_of(TEXTS[language]) == language
    assert is_english([TEXTS["en"]] * 9 + [TEXTS[language]]) == (language == "en")


@pytest.mark.parametrize("text", ["ok", "12345", "", "sku 4471 xl"])
def test_what_is_too_short_to_tell_counts_as_english(text):
    assert language_of(text) == "en" and is_english([text])


@pytest.mark.parametrize(
    ("file", "english"),
    [
        ("commits/angular-cli.csv.gz", True),
        ("hint3/powerplay11_test.csv", True),
        ("hint3/curekart_test.csv", True),
        ("snips/test.csv", True),
        ("massive/de.csv.gz", False),
    ],
)
def test_terse_english_is_still_english(shared, file, english):
    table = pd.read_csv(shared / "data" / file, dtype=str).fillna("")
    texts = table[max(table, key=lambda column: table[column].str.count(" ").sum())]
    assert is_english(texts.tolist()) == english


def test_terms_keep_marks_on_their_letters_and_need_no_spaces():
    assert terms("Don't PAY €5, संगीत.") == ["don't", "pay", "€", "5", "संगीत"]
    assert terms("退款はOK。") == ["退", "款", "退款", "款は", "退款は", "ok"]
    assert terms("ที่นี่ดี") == ["ที่นี่", "นี่ดี", "ที่นี่ดี"]
