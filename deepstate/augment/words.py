"""The words of a text, as the operators see them."""

import re

from deepstate.datasets.languages import UNSPACED_LETTER

# A word, with its apostrophes and hyphens, that is not part of an address, an amount or a tag.
_WORD = re.compile(r"(?<![^\s(\"“¿¡])([^\W\d_]+(?:['\u2019-][^\W\d_]+)*)(?=[.,;:!?)\"”]*(?:\s|$))")
# Thai has no spaces between words, and vowels that are no letters to `re`.
_THAI = re.compile("([\u0e01-\u0e3a\u0e40-\u0e4e]+)")
UNSPACED_PAIR = re.compile(f"(?=({UNSPACED_LETTER})({UNSPACED_LETTER}))")
_NEGATION = re.compile(r"(?i)not?|never|nor|none|without|cannot|\w+n['\u2019]t")


class Words:
    """A tokenizer that shows nlpaug the words alone, and puts them back between all the rest."""

    def __init__(self, *, thai: bool = False) -> None:
        self._word = _THAI if thai else _WORD
        self._parts: list[str] = []
        self.hooks = {"tokenizer": self.split, "reverse_tokenizer": self.join}

    def split(self, text: str) -> list[str]:
        self._parts = self._word.split(text)
        return self._parts[1::2]

    def join(self, words: list[str]) -> str:
        self._parts[1::2] = words
        return "".join(self._parts)


class _Negations:
    def __contains__(self, word: str) -> bool:
        return _NEGATION.fullmatch(word.strip(".,;:!?")) is not None


# To add or remove one of these would turn a text's meaning, and so its label, around.
NEGATIONS = _Negations()
