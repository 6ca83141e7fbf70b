import json
import re
import string
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.errors import InputError
from deepstate.models.preprocessing import encode_texts, words
from deepstate.models.splitting import likely_splittings
from deepstate.models.vocabularies import read_tokenizer, read_vocabulary

CORPUS = ["Play some jazz, please!", "play it's café-music", "Book a table\tfor two", "a a a b b"]


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"num_words": 6},
        {"num_words": 6, "oov_token": "<OOV>"},
        {"oov_token": True, "lower": False, "filters": ",", "split": "-"},
        {"char_level": True},
    ],
)
def tokenizer(request, tmp_path_factory):
    """Keras 2's own tokenizer, and our reading of its JSON."""
    theirs = pytest.importorskip("tf_keras").preprocessing.text.Tokenizer(**request.param)
    theirs.fit_on_texts(CORPUS)
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    path.write_text(json.dumps(theirs.to_json()))  # Quoted twice, as Keras's own docs save it.
    return theirs, read_tokenizer(path)


PIECES = st.sampled_from([*" ".join(CORPUS).split(), " ", "-", "\n", "É", "unheard"])
SIDES = st.sampled_from(["pre", "post"])


@given(st.lists(st.lists(PIECES, max_size=7).map(" ".join), min_size=1, max_size=3), SIDES, SIDES)
def test_texts_become_the_ids_that_keras_2_gives(tokenizer, texts, padding, truncating):
    theirs, recipe = tokenizer
    pad = pytest.importorskip("tf_keras").utils.pad_sequences
    sides = {"padding": padding, "truncating": truncating}
    expected = pad(theirs.texts_to_sequences(texts), 4, **sides)
    np.testing.assert_array_equal(encode_texts(recipe | sides | {"steps": 4}, texts), expected)


def recipe_for(path, texts, size=None):
    best, *_ = likely_splittings(read_vocabulary(path, size), texts, path.name)
    return best | {"truncating": "post"}


@pytest.mark.parametrize(
    ("content", "size", "expected"),
    [
        ("\n[UNK]\nplay\njazz\n", 4, [2, 1, 3, 0]),
        ("play\r\njazz\r\n", 4, [2, 1, 3, 0]),
        ("play \rjazz\t\r", 4, [2, 1, 3, 0]),
        ("play\njazz", 3, [0, 0, 1, 2]),
        ("\ufeff<pad>\nplay\n<unk>\njazz\n!\n", None, [1, 2, 3, 4]),
        ("play\t7\njazz\t3\n", None, [0, 0, 7, 3]),
        ("0\t<pad>\n1\t<unk>\n2\tjazz\n3\tplay\n", 4, [0, 3, 1, 2]),
        ("id,word\n1,play\n2,jazz\n3,cool\n", 4, [0, 1, 3, 2]),
        ('play,1\njazz,2\n",",3\n!,4\n', 5, [0, 1, 2, 4]),
        ("1;play\t\n\n2;jazz\n", 3, [0, 0, 1, 2]),
        ("play 90\njazz 70\n", 3, [0, 0, 1, 2]),
        ("     9 play\n     9 jazz\n", 3, [0, 0, 1, 2]),
        ('{"play": 1, "jazz": 5, "<OOV>": 2}', None, [0, 1, 2, 5]),
        ('["", "[UNK]", "jazz", "play"]', 4, [3, 1, 2, 0]),
    ],
)
def test_vocabulary_files(tmp_path, content, size, expected):
    (tmp_path / "vocabulary").write_bytes(content.encode())
    recipe = recipe_for(tmp_path / "vocabulary", ["Play cool jazz!"], size) | {"steps": 4}
    assert encode_texts(recipe, ["Play cool jazz!"]).tolist() == [expected]


def test_a_list_of_words_forgives_odd_spaces_and_decomposed_accents(tmp_path):
    (tmp_path / "words").write_text("<pad>\n<unk>\nplay\ncafé\n10\xa0km\n", "utf-8")
    recipe = recipe_for(tmp_path / "words", ["play café"]) | {"steps": 3}
    assert encode_texts(recipe, ["play\xa0cafe\u0301 10\xa0km"]).tolist() == [[2, 3, 4]]


def basic_english(text):
    text = re.sub(r"(['.,()!?])", r" \1 ", text.replace('"', ""))
    return re.sub("[;:]", " ", text).split()


SPLITS = {
    "spaces": str.split,
    "marks deleted": lambda text: text.translate(str.maketrans("", "", string.punctuation)).split(),
    "words": re.compile(r"\w+").findall,
    "marks as tokens": re.compile(r"\w+|[^\w\s]").findall,
    "apostrophes kept": re.compile(r"\w+(?:'\w+)*|[^\w\s]").findall,
    "torchtext": basic_english,
    "characters": list,
}
TEXTS = [
    f"{start} {middle}{end}"
    for start in ("Sam said: it's", 'The "Film" wasn\'t', "Well, my e-mail is", "我的卡 is")
    for middle in ("good", "Bad", "(very) slow", "fun; dull")
    for end in (".", "!", "?!", ", I think...")
]


def assert_split_alike(split, cased, known, fresh, folder, most=None):
    def tokens(text):
        return split(text if cased else text.lower())

    counts = Counter(token for text in known for token in tokens(text))
    vocabulary = ["<pad>", "<unk>", *(token for token, _ in counts.most_common(most))]
    (folder / "words.json").write_text(json.dumps(vocabulary))
    recipe = recipe_for(folder / "words.json", fresh) | {"steps": None, "padding": "post"}
    ids = {token: number for number, token in enumerate(vocabulary)}
    for text, row in zip(fresh, encode_texts(recipe, fresh), strict=True):
        assert row[row > 0].tolist() == [ids.get(token, 1) for token in tokens(text)]


@pytest.mark.parametrize("cased", [False, True])
@pytest.mark.parametrize("name", SPLITS)
def test_texts_are_split_as_they_were_for_the_vocabulary(name, cased, tmp_path):
    assert_split_alike(SPLITS[name], cased, TEXTS, [*TEXTS[::3], "Zebras, I think!"], tmp_path)


@pytest.mark.parametrize("name", ["spaces", "marks deleted", "marks as tokens", "torchtext"])
def test_the_same_on_real_texts_with_many_unknown_words(name, shared, tmp_path):
    texts = pd.read_csv(shared / "data/banking77/train.csv")["text"].sample(2200, random_state=0)
    known, fresh = texts[200:].tolist(), texts[:200].tolist()
    assert_split_alike(SPLITS[name], False, known, fresh, tmp_path, most=500)


def test_chinese_words_need_their_segmenter_unless_the_texts_have_spaces(tmp_path):
    spaced = ["我 的 银行卡 丢 了 。", "怎么 申请 退款", "退款 没有 到账"]
    assert_split_alike(str.split, False, spaced, spaced, tmp_path)
    unspaced = [text.replace(" ", "") for text in spaced]
    with pytest.raises(InputError, match=r"no spaces.*jieba.*model\.preprocess"):
        recipe_for(tmp_path / "words.json", unspaced)
    assert_split_alike(list, False, unspaced, unspaced, tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("play\n##ing\njazz\n", "subwords such as ##ing"),
        ("play 1 90\njazz 2 70\n", "layout"),
        ("play 0.1 0.2\njazz 0.3 0.4\n", "layout"),
        ("spielen\nmusik\n", "hardly any of their words is in words.txt"),
    ],
)
def test_a_vocabulary_that_cannot_be_applied_is_refused(content, cause, tmp_path):
    (tmp_path / "words.txt").write_text(content)
    with pytest.raises(InputError, match=cause):
        recipe_for(tmp_path / "words.txt", ["playing jazz"])


def test_a_pickled_tokenizer_is_never_opened(tmp_path):
    (tmp_path / "tokenizer").write_bytes(b"\x80\x04\x95")
    with pytest.raises(InputError, match=r"pickle.*to_json"):
        read_tokenizer(tmp_path / "tokenizer")


def test_built_in_words_suit_other_scripts():
    assert words("Don't PAY €5!") == ["don", "'", "t", "pay", "€", "5", "!"]
    assert words("音楽を再生 now") == ["音", "楽", "を", "再", "生", "now"]
    assert words("संगीत बजाओ") == ["संगीत", "बजाओ"]
