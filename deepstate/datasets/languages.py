"""Which language texts are written in."""

from collections.abc import Sequence
from functools import cache
from typing import Any

ENGLISH = "en"
_MOST_CHARACTERS, _SAMPLE = 300, 1000
# No language, and Nigerian Pidgin, for which terse English is often taken.
_NOT_FOREIGN = (ENGLISH, "zxx", "pcm")


def language_of(text: str) -> str:
    """An ISO 639 code. A text in English letters that is too short to tell counts as English."""
    language, probability = _identifier().classify(text[:_MOST_CHARACTERS].lower())
    unsure = probability < 0.3 and all(x.isascii() for x in text if x.isalpha())
    return ENGLISH if unsure or language in _NOT_FOREIGN else str(language)


def is_english(texts: Sequence[str]) -> bool:
    """Whether fewer than one text in twenty is surely in another language."""
    sample = texts[:: len(texts) // _SAMPLE + 1]
    return sum(map(_surely_foreign, sample)) <= len(sample) / 20


def _surely_foreign(text: str) -> bool:
    probabilities = dict(_identifier().rank(text[:_MOST_CHARACTERS].lower()))
    # Close languages share their probability, so the likeliest may have little more than a third.
    clear = max(probabilities.values()) > 0.35
    return clear and sum(probabilities[language] for language in _NOT_FOREIGN) < 0.002


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
