"""Which language texts are written in, and their words in any script."""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

ENGLISH = "en"
_MOST_CHARACTERS, _SAMPLE = 300, 1000
# No language, and Nigerian Pidgin, for which terse English is often taken.
_NOT_FOREIGN = (ENGLISH, "zxx", "pcm")

# Written without spaces: Chinese characters and kana, Thai, Lao, Burmese and Khmer.
_CHINESE = r"\u3400-\u9fff"
_UNSPACED = rf"{_CHINESE}\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# One of their letters, with its vowel and tone marks.
UNSPACED_LETTER = rf"(?=[^\W\d])[{_UNSPACED}](?:(?!\w)[{_UNSPACED}])*+"
# \w leaves out the vowel marks of Hebrew, Arabic and the scripts of India.
_LETTER = rf"[^\W{_UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff]"
_TERM = re.compile(
    rf"((?:{UNSPACED_LETTER})+)|((?:{_LETTER})+(?:['\u2019]\w+)?|[^\w\s.,'\"\u2019\u3001\u3002-])"
)


def language_of(text: str) -> str:
    """An ISO 639 code. A text in English letters that is too short to tell counts as English."""
    language, probability = _identifier().classify(text[:_MOST_CHARACTERS].lower())
    unsure = probability < 0.3 and all(x.isascii() for x in text if x.isalpha())
    return ENGLISH if unsure or language in _NOT_FOREIGN else str(language)


def is_english(texts: Sequence[str]) -> bool:
    """Whether fewer than one text in twenty is surely in another language."""
    sample = texts[:: len(texts) // _SAMPLE + 1]
    return sum(map(_surely_foreign, sample)) <= len(sample) / 20


def terms(text: str) -> list[str]:
    """The words and lone symbols, in lower case.

    Where no spaces show the words, every run of two to four letters stands for one, and so does
    every Chinese character.
    """
    found = []
    for unspaced, word in _TERM.findall(text.lower()):
        letters = re.findall(UNSPACED_LETTER, unspaced)
        found += [word] if word else re.findall(f"[{_CHINESE}]", unspaced)
        for size in (2, 3, 4):
            found += ["".join(letters[n : n + size]) for n in range(len(letters) - size + 1)]
    return found


def is_unspaced(text: str) -> bool:
    """Whether most of the text is in a script without spaces."""
    return len(re.findall(f"[{_UNSPACED}]", text)) > len(text) / 2


def _surely_foreign(text: str) -> bool:
    probabilities = dict(_identifier().rank(text[:_MOST_CHARACTERS].lower()))
    # Close languages share their probability, so the likeliest may have little more than a third.
    clear = max(probabilities.values()) > 0.35
    return clear and sum(probabilities[language] for language in _NOT_FOREIGN) < 0.002


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
