"""Typos, misspellings, swaps, deletions and synonyms, through nlpaug; one operator a variant."""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

from deepstate.augment.draws import Seeds, uniform
from deepstate.augment.language_models import model_operator
from deepstate.augment.options import TextOptions
from deepstate.augment.wordnet import synonym_augmenter
from deepstate.augment.words import NEGATIONS, Words

Operator = Callable[[Sequence[str], Sequence[int]], list[str]]

UNCHANGED = "none"
_TRANSFORMER_OPERATORS = ("insert", "back_translation", "summary")
_SCRIPTS = {"he": "HEBREW", "th": "THAI", "uk": "CYRILLIC"}
_global_generator = Lock()


def augment_texts(
    texts: Sequence[str], seeds: Seeds, options: TextOptions
) -> tuple[list[str], list[str]]:
    """One variant of each text, and the operator that made it.

    An operator that finds nothing to change, such as a swap in a text of one word, gives way to
    the next. If none can act, the variant is a copy and its operator is "none".
    """
    names = list(dict.fromkeys(options.operators))
    operators = [_operator(name, options) for name in names]
    orders = uniform(seeds, len(names), stream=0).argsort(axis=1)
    variants, used = list(texts), [UNCHANGED] * len(texts)
    waiting = [row for row, text in enumerate(texts) if text.strip()]
    for choices in orders.T.tolist():
        batches = defaultdict(list)
        for row in waiting:
            batches[choices[row]].append(row)
        for choice, rows in batches.items():
            results = operators[choice]([texts[row] for row in rows], seeds[rows].tolist())
            for row, result in zip(rows, results, strict=True):
                if result.split() not in ([], texts[row].split()):
                    variants[row], used[row] = result, names[choice]
        waiting = [row for row in waiting if used[row] == UNCHANGED]
    return variants, used


def _operator(name: str, options: TextOptions) -> Operator:
    if name in _TRANSFORMER_OPERATORS:
        return model_operator(name, options)
    words = Words(thai=name == "typo" and options.keyboard == "th")
    action = _nlpaug_action(name, options, words)

    def operate(texts: Sequence[str], seeds: Sequence[int]) -> list[str]:
        results = []
        with _borrowed_generator():
            for text, seed in zip(texts, seeds, strict=True):
                random.seed(seed)
                results.append(action(text))
        return results

    return operate


def _nlpaug_action(name: str, options: TextOptions, words: Words) -> Callable[[str], str]:
    from nlpaug.augmenter.char import KeyboardAug
    from nlpaug.augmenter.word import RandomWordAug, SpellingAug

    hooks: dict[str, Any] = {"tokenizer": words.split, "reverse_tokenizer": words.join}
    amount: dict[str, Any] = {"aug_p": options.word_share, "aug_max": None}
    action: Callable[[str], str]
    if name == "typo":
        script = _SCRIPTS.get(options.keyboard)
        typos = KeyboardAug(
            aug_char_max=1,
            aug_word_p=options.word_share,
            aug_word_max=None,
            min_char=3,
            lang=options.keyboard,
            # To nlpaug, every letter but a to z is a special character.
            include_special_char=bool(script),
            include_numeric=False,
            include_upper_case=False,
            **hooks,
        )
        if script:
            typos.model.model = _letters(typos.model.model, script)
        action = typos.substitute
    elif name == "spelling":
        spelling = SpellingAug(**amount, **hooks)
        # The lists come from sets, whose order changes with PYTHONHASHSEED.
        for misspellings in spelling.model.dict.values():
            misspellings.sort()
        spelling.stopwords = NEGATIONS
        action = spelling.substitute
    elif name == "swap":
        action = RandomWordAug(action="swap", **amount, **hooks).swap
    elif name == "delete":
        spaces = {"tokenizer": str.split, "reverse_tokenizer": " ".join}
        action = RandomWordAug(stopwords=NEGATIONS, **amount, **spaces).delete
    else:
        action = synonym_augmenter(options.wordnet_path, **amount, **hooks).substitute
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


def idle_operators(texts: Sequence[str], options: TextOptions) -> list[str]:
    """The word operators that change hardly any of these texts, as in a script they do not know."""
    names = [
        name for name in dict.fromkeys(options.operators) if name not in _TRANSFORMER_OPERATORS
    ]

    def changed(name: str) -> int:
        results = _operator(name, options)(texts, range(len(texts)))
        return sum(new.split() != old.split() for new, old in zip(results, texts, strict=True))

    return [name for name in names if changed(name) < len(texts) / 10]


@contextmanager
def _borrowed_generator() -> Iterator[None]:
    """nlpaug draws from Python's global generator, which the caller gets back as it was."""
    with _global_generator:
        state = random.getstate()
        try:
            yield
        finally:
            random.setstate(state)
