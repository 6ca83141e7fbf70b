"""Work out how texts were split for a vocabulary, which holds the tokens but not the rule.

A rule must be able to give the vocabulary's tokens, and should turn the user's texts into them.
"""

import re
import string
from collections.abc import Sequence
from typing import Any

from deepstate.errors import InputError, some
from deepstate.models.preprocessing import UNSPACED, WORD, splitter
from deepstate.models.vocabularies import TOKENIZER_FILTERS, plain_words

Recipe = dict[str, Any]

_MOST_TEXTS, _MOST_CHARACTERS, _MOST_WORDS = 1000, 500, 5000
_CLITIC = r"(?i:\w+(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b)"
_SUBWORD = re.compile(r"(##|▁|Ġ)\w+|\w+(@@|</w>)")
# A token that a rule cannot give weighs more than an unknown word, which any rule leaves some of.
_WEIGHT_OF_IMPOSSIBLE = 4
_NEARLY_AS_GOOD = 0.02


def _pattern(token: str, deleted: str = "") -> Recipe:
    return {"split": "pattern", "pattern": token, "deleted": deleted}


# Where the evidence is equal, the earlier one is taken.
_RULES: list[Recipe] = [
    {"split": "separator", "separator": " ", "filters": TOKENIZER_FILTERS},  # Keras's Tokenizer
    {"split": "separator", "separator": None, "filters": string.punctuation},  # TextVectorization
    _pattern(r"\w+"),
    _pattern(r"[\w']+"),
    _pattern(r"\w+(?:['-]\w+)*"),
    _pattern(r"[A-Za-z]+"),
    _pattern(r"\S+", deleted=r"[^\w\s]"),
    _pattern(r"\S+"),  # str.split
    _pattern(r"\w+|\S"),
    _pattern(WORD),  # The same, with each Chinese character as a word
    _pattern(r"\w+|[^\w\s]+"),  # NLTK's wordpunct_tokenize
    _pattern(r"\w+(?:'\w+)*|\S"),
    _pattern(r"\w+(?:['-]\w+)*|\S"),
    _pattern(r"[\w']+|[.,!?;]"),
    _pattern(r"[A-Za-z]+|[.!?]"),  # PyTorch's tutorials
    _pattern(r"[^\s'.,()!?;:]+|['.,()!?]", deleted='"'),  # torchtext's basic_english
    _pattern(rf"{_CLITIC}|\w+|[,!?()]"),  # Kim 2014
    _pattern(rf"{_CLITIC}|\w+(?:[-./]\w+|[,:]\d+)*|\.\.+|--|\S"),  # Nearly NLTK's word_tokenize
    _pattern(rf"{_CLITIC}|\w+(?:\.\w+|[,:]\d+)*|\.\.+|--|\S"),  # Nearly spaCy's
    _pattern(r"\S"),
    _pattern(r"(?s:.)"),
]


def likely_splittings(vocabulary: Recipe, texts: Sequence[str], file: str) -> list[Recipe]:
    """The vocabulary with the rule that fits best, and then with rivals that labels may prefer.

    Raises:
        InputError: if no rule that is known here can have made it.
    """
    texts = [text[:_MOST_CHARACTERS] for text in texts[:: len(texts) // _MOST_TEXTS + 1]]
    words = plain_words(vocabulary["ids"])
    _refuse_learnt_splitting(words, texts, file)
    words = words[:_MOST_WORDS]
    recipes = [vocabulary | rule | {"lower": lower} for lower in (True, False) for rule in _RULES]
    if any(word != word.lower() for word in words):
        recipes.sort(key=lambda recipe: recipe["lower"])
    else:
        recipes = [recipe for recipe in recipes if recipe["lower"]]
    if vocabulary["padding"] == "post":  # Its ids are those of a TextVectorization.
        recipes[:2] = recipes[1], recipes[0]

    costs = [
        _WEIGHT_OF_IMPOSSIBLE * _impossible_share(recipe, words) + _missed_share(recipe, texts)
        for recipe in recipes
    ]
    ranked = sorted(zip(costs, recipes, strict=True), key=lambda pair: pair[0])
    least, best = ranked[0]
    if _missed_share(best, texts) > 0.95:
        raise InputError(
            f"However the texts are split, hardly any of their words is in {file}, whose tokens "
            f"were read as {some([repr(word) for word in words])}. Check its layout (a token a "
            "line, with or without its id), and that it belongs to this model and these texts."
        )
    distinct: dict[str, Recipe] = {}
    for cost, recipe in ranked:
        if cost <= least + _NEARLY_AS_GOOD:
            distinct.setdefault(str(list(map(splitter(recipe), texts))), recipe)
    return list(distinct.values())[:3]


def _impossible_share(recipe: Recipe, words: list[str]) -> float:
    split = splitter(recipe)
    return sum(split(word) != [word] for word in words) / max(len(words), 1)


def _missed_share(recipe: Recipe, texts: Sequence[str]) -> float:
    """Of the texts' characters, those that end up in no known token. Spaces do not count."""
    split, ids = splitter(recipe), recipe["ids"]
    known = sum(len(token.strip()) for text in texts for token in split(text) if token in ids)
    total = sum(len(part) for text in texts for part in text.split())
    return 1 - known / total if total else 0


def _refuse_learnt_splitting(words: list[str], texts: Sequence[str], file: str) -> None:
    """A segmenter or a subword tokenizer splits by a model of its own, which no rule stands for."""
    mend = (
        "Name a function in model.preprocess (`module:function`) that splits a list of texts with "
        "the same tool and returns their padded ids."
    )
    if len(pieces := list(filter(_SUBWORD.fullmatch, words))) > len(words) / 20:
        raise InputError(
            f"{file} holds subwords such as {some(pieces, 3)}, and does not say how texts are "
            f"split into them. {mend}"
        )
    run = re.compile(f"[{UNSPACED}]{{2,}}")
    runs, known = [found for text in texts for found in run.findall(text)], set(words)
    unsplit = sum(len(found) for found in runs if found not in known)
    joined = list(filter(run.fullmatch, words))
    if len(joined) > len(words) / 20 and unsplit > sum(map(len, runs)) / 2:
        raise InputError(
            f"{file} holds words such as {some(joined, 3)}, but the texts have no spaces between "
            f"their words, so a segmenter such as jieba or MeCab split them for the model. {mend}"
        )
