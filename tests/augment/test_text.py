import os
import random
import subprocess
import sys
import unicodedata
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.augment import wordnet
from deepstate.augment.draws import variant_seeds
from deepstate.augment.options import TextOptions
from deepstate.augment.text import augment_texts
from deepstate.errors import DeepStateError

TEXT = "Why doesn't my card work? I paid $3.50 at www.shop.com, because it was not late."


def variants(texts, *operators, **options):
    options = TextOptions(**options, **({"operators": operators} if operators else {}))
    return augment_texts(texts, variant_seeds(0, map(str, range(len(texts))), 0), options)


@pytest.mark.parametrize("operator", ["typo", "spelling", "swap"])
def test_only_words_change(operator):
    texts, used = variants([TEXT] * 50, operator)
    assert used.count(operator) > 45
    assert len(set(texts)) > 10
    assert all(
        " $3.50 " in text and " www.shop.com, " in text and text[-1] == "." for text in texts
    )


def test_a_typo_is_one_letter():
    for text in variants(["play music"] * 20, "typo")[0]:
        assert sum(a != b for a, b in zip(text, "play music", strict=True)) == 1


def test_deletion_spares_negations():
    for text in variants([TEXT] * 50, "delete", word_share=0.5)[0]:
        assert len(text.split()) == 7
        assert {"doesn't", "not"} <= set(text.lower().split())


def test_an_operator_that_cannot_act_gives_way():
    assert set(variants(["hello"] * 9, "swap", "delete", "typo")[1]) == {"typo"}
    assert variants(["42", ""]) == (["42", ""], ["none", "none"])


@given(st.lists(st.text("ab é語'-.,!\n", min_size=1).filter(str.strip), max_size=10))
def test_no_text_crashes_or_is_emptied(texts):
    assert all(text.strip() for text in variants(texts)[0])


def test_the_callers_generator_is_left_alone():
    before = random.getstate()
    variants([TEXT] * 5)
    assert random.getstate() == before


@pytest.mark.slow
def test_spelling_does_not_depend_on_the_hash_seed():
    program = (
        "from deepstate.augment.variants import augment_array, AugmentOptions;"
        "options = AugmentOptions(text={'operators': ['spelling']});"
        f"print(augment_array([{TEXT!r}] * 20, 'text', options, seed=0))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    )
    assert first == second


def test_synonyms_from_nltks_archive(tmp_path, monkeypatch):
    (tmp_path / "corpora").mkdir()
    entries = {
        "index.noun": "car n 1 0 1 0 00000000\n",
        "data.noun": "00000000 06 n 02 car 0 motor_car 0 000 | a vehicle\n",
    }
    with zipfile.ZipFile(tmp_path / "corpora" / "wordnet.zip", "w") as archive:
        for name in (f"{a}.{b}" for a in ("index", "data") for b in ("noun", "verb", "adj", "adv")):
            archive.writestr(f"wordnet/{name}", entries.get(name, ""))
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    assert variants(["Rent a car, now!"], "synonym")[0] == ["Rent a motor car, now!"]


@pytest.mark.skipif(not wordnet.SYSTEM_FOLDERS[0].is_dir(), reason="needs Debian's wordnet-base")
def test_synonyms_from_debians_wordnet():
    texts = variants(["it is a car"] * 30, "synonym", wordnet_path=str(wordnet.SYSTEM_FOLDERS[0]))[
        0
    ]
    assert "it is a automobile" in texts
    assert all(text.startswith("it is a ") for text in texts)


def test_without_wordnet_the_message_says_how_to_get_it(tmp_path):
    with pytest.raises(DeepStateError, match="apt install wordnet-base"):
        variants([TEXT], "synonym", wordnet_path=str(tmp_path))


@pytest.mark.parametrize(
    ("keyboard", "text"),
    [
        ("uk", "Коли прибуде моє замовлення"),
        ("he", "מתי תגיע ההזמנה שלי"),
        ("th", "ของจะมาถึงเมื่อไหร่"),
    ],
)
def test_a_typo_is_a_letter_of_the_texts_own_script(keyboard, text):
    changed, used = variants([text] * 20, "typo")
    assert changed == variants([text] * 20, "typo", keyboard=keyboard)[0]
    assert set(used) == {"typo"}
    for variant in changed:
        ((old, new),) = [pair for pair in zip(text, variant, strict=True) if pair[0] != pair[1]]
        assert unicodedata.name(new).split()[0] == unicodedata.name(old).split()[0]


@pytest.mark.parametrize(
    ("text", "operators"),
    [
        (TEXT, {"typo", "spelling", "swap", "delete"}),
        ("Warum funktioniert meine Karte nicht, was ist das Problem?", {"typo", "swap"}),
        ("Почему моя карта не работает в магазине?", {"swap"}),
        ("カードが使えないのはなぜですか", {"swap"}),
    ],
)
def test_each_text_of_a_mix_gets_the_operators_that_suit_its_language(text, operators):
    assert set(variants([text, TEXT] * 30)[1][::2]) == operators


def test_with_no_spaces_a_swap_keeps_each_mark_on_its_letter():
    text = "ที่นี่ดี"
    assert set(variants([text] * 20, "swap")[0]) == {"นี่ที่ดี", "ที่ดีนี่"}
