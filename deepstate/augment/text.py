"""Typos, misspellings, swaps, deletions and synonyms, through nlpaug; one operator a variant."""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from threading import Lock
from typing import Any, cast, get_args

from deepstate.augment.draws import Seeds, uniform
from deepstate.augment.language_models import MODEL_SETTINGS, model_operator
from deepstate.augment.options import Keyboard, TextOptions
from deepstate.augment.wordnet import synonym_augmenter
from deepstate.augment.words import NEGATIONS, UNSPACED_PAIR, Words
from deepstate.datasets.languages import ENGLISH, language_of

Operator = Callable[[Sequence[str], Sequence[int]], list[str]]

UNCHANGED = "none"
_SCRIPTS = {"he": "HEBREW", "th": "THAI", "uk": "CYRILLIC"}
_global_generator = Lock()


def augment_texts(
    texts: Sequence[str], seeds: Seeds, options: TextOptions
) -> tuple[list[str], list[str]]:
    """One variant of each text, and the operator that made it.

    An operator that does not suit the text's language, or finds nothing to change, gives way to
    the next. If none can act, the variant is a copy and its operator is "none".
    """
    names = list(dict.fromkeys(options.operators))
    operator_for = cache(partial(_operator, options))
    for name in names:
        operator_for(name, ENGLISH)  # What is not installed shows whatever the texts are.
    orders = uniform(seeds, len(names), stream=0).argsort(axis=1)
    variants, used = list(texts), [UNCHANGED] * len(texts)
    waiting = {row: language_of(text) for row, text in enumerate(texts) if text.strip()}
    for choices in orders.T.tolist():
        batches = defaultdict(list)
        for row, language in waiting.items():
            batches[names[choices[row]], language].append(row)
        for (name, language), rows in batches.items():
            if (operator := operator_for(name, language)) is None:
                continue
            results = operator([texts[row] for row in rows], seeds[rows].tolist())
            for row, result in zip(rows, results, strict=True):
                if result.split() not in ([], texts[row].split()):
                    variants[row], used[row] = result, name
                    del waiting[row]
    return variants, used


def _operator(options: TextOptions, name: str, language: str) -> Operator | None:
    """None where the operator knows nothing of this language."""
    if name in MODEL_SETTINGS:
        return model_operator(name, options, language)
    keyboard = options.keyboard or language
    if name == "swap":
        return partial(_seeded, _swap(options))
    if name == "typo" and keyboard in get_args(Keyboard):
        return partial(_seeded, _typo(options, keyboard))
    # The others need English: its misspellings, its synonyms, and the negations that must stay.
    if name != "typo" and language == ENGLISH:
        return partial(_seeded, _english_action(options, name))
    return None


def _seeded(action: Callable[[str], str], texts: Sequence[str], seeds: Sequence[int]) -> list[str]:
    """nlpaug draws from Python's global generator, which the caller gets back as it was."""
    results = []
    with _global_generator:
        state = random.getstate()
        try:
            for text, seed in zip(texts, seeds, strict=True):
                random.seed(seed)
                results.append(action(text))
        finally:
            random.setstate(state)
    return results


def _swap(options: TextOptions) -> Callable[[str], str]:
    from nlpaug.augmenter.word import RandomWordAug

    words = RandomWordAug(action="swap", aug_p=options.word_share, aug_max=None, **Words().hooks)

    def swap(text: str) -> str:
        # A script without spaces shows no words, so two neighbouring characters change places.
        pairs = list(UNSPACED_PAIR.finditer(text))
        if not pairs:
            return str(words.swap(text))
        pair = random.choice(pairs)
        return text[: pair.start(1)] + pair[2] + pair[1] + text[pair.end(2) :]

    return swap


def _typo(options: TextOptions, keyboard: str) -> Callable[[str], str]:
    from nlpaug.augmenter.char import KeyboardAug

    script = _SCRIPTS.get(keyboard)
    typos = KeyboardAug(
        aug_char_max=1,
        aug_word_p=options.word_share,
        aug_word_max=None,
        min_char=3,
        lang=keyboard,
        # To nlpaug, every letter but a to z is a special character.
        include_special_char=bool(script),
        include_numeric=False,
        include_upper_case=False,
        **Words(thai=keyboard == "th").hooks,
    )
    if script:
        typos.model.model = _letters(typos.model.model, script)
    return cast(Callable[[str], str], typos.substitute)


def _english_action(options: TextOptions, name: str) -> Callable[[str], str]:
    from nlpaug.augmenter.word import RandomWordAug, SpellingAug

    amount: dict[str, Any] = {"aug_p": options.word_share, "aug_max": None}
    action: Callable[[str], str]
    if name == "spelling":
        spelling = SpellingAug(**amount, **Words().hooks)
        # The lists come from sets, whose order changes with PYTHONHASHSEED.
        for misspellings in spelling.model.dict.values():
            misspellings.sort()
        spelling.stopwords = NEGATIONS
        action = spelling.substitute
    elif name == "delete":
        spaces = {"tokenizer": str.split, "reverse_tokenizer": " ".join}
        action = RandomWordAug(stopwords=NEGATIONS, **amount, **spaces).delete
    else:
        action = synonym_augmenter(options.wordnet_path, **amount, **Words().hooks).substitute
    return action


def _letters(neighbours: dict[str, list[str]], script: str) -> dict[str, list[str]]:
    """A layout's letters of this script, each with its neighbours of the same case."""

    def is_letter(key: str) -> bool:
        named = len(key) == 1 and unicodedata.name(key, "").startswith(script)
        return named and unicodedata.category(key)[0] in "LM"

    found = {
        key: [n for n in near if is_letter(n) and n.isupper() == key.isupper()]
        for key, near in neighbours.items()
        if is_letter(key)
    }
    return {key: near for key, near in found.items() if near}
