"""Noticing that a file's ids have slipped against its content, as when one column was sorted.

Spreadsheets and people change texts in harmless ways, so a text that merely differs passes. One
that is another row's, or has no word in common with its own, does not.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cached_property

from deepstate.labeling.cells import loose, quoted
from deepstate.labeling.entries import GIVEN, Entry

_PICTURE = re.compile(r"pictures[/\\](\d+)\.png")
_WORD = re.compile(r"[a-z]{2,}")
# As what Excel reads a UTF-8 file, by the system and its language.
_MISREADINGS = ("cp1252", "mac_roman")
_RARER_MISREADINGS = (*(f"cp125{n}" for n in "01345678"), "cp874", "cp932", "gbk", "cp949", "cp950")


class Content:
    """What was shown of each row: its text, by key, or a picture named for its place in a batch."""

    def __init__(self, texts: Mapping[str, str], entries: Iterable[Entry]) -> None:
        self._texts = texts
        self._batches = [entry.body["ids"] for entry in entries if entry.kind == "ask"]

    def is_text_of(self, row: str, cell: str) -> bool:
        """Whether the cell is the row's text, give or take what a spreadsheet does."""
        text = self._texts.get(row)
        if text is None or cell == text:
            return text is not None
        if loose(cell) == loose(text) or _letters(cell) in _forms(text):
            return True
        # Saved in an encoding that lacks some of its characters, and so adds no letter.
        lossy = re.search("[?\ufffd]", cell) and set(filter(str.isalpha, cell)) <= set(text)
        return bool(lossy) and _ascii(cell) == _ascii(text)

    def slip(self, row: str, text: str, picture: str) -> str | None:
        """Why a line with these cells is not about this row. None if it may be."""
        name = quoted(row.removeprefix(GIVEN))
        if (found := _PICTURE.search(picture)) and not row.startswith(GIVEN):
            place = slice(int(found[1]) - 1, int(found[1]))
            if not any(ids[place] == [row] for ids in self._batches):
                return f"{found[0]} is not the picture of row {name}."
        if row not in self._texts or self.is_text_of(row, text):
            return None
        if swap := self.swap(row, text):
            return swap
        if _are_unrelated(text, self._texts[row]):
            return f"the text is not that of row {name}, which is {quoted(self._texts[row])}."
        return None

    def swap(self, row: str, text: str) -> str | None:
        """Whose text this is, if it is another row's."""
        if row not in self._texts or not text.strip() or self.is_text_of(row, text):
            return None
        if not (other := self._by_form.get(_letters(text))):
            return None
        name, other = (quoted(key.removeprefix(GIVEN)) for key in (row, other))
        return f"the id is {name}, but the text is that of {other}."

    @cached_property
    def _by_form(self) -> dict[str, str]:
        return {form: row for row, text in self._texts.items() for form in _forms(text)}


def _forms(text: str, encodings: Iterable[str] = _MISREADINGS) -> set[str]:
    raw = text.encode(errors="replace")
    shown = () if text.isascii() else (raw.decode(name, "replace") for name in encodings)
    return set(map(_letters, (text, *shown)))


def _are_unrelated(cell: str, text: str) -> bool:
    """Latin texts are compared by words. Others, which may have no spaces, by runs of letters."""
    words = [set(_WORD.findall(_folded(each))) for each in (cell, text)]
    if min(map(len, words)) >= 3:
        return words[0].isdisjoint(words[1])
    runs = _runs(_letters(cell))
    if min(len(runs), len(_runs(_letters(text)))) < 5:
        return False
    forms = _forms(text, (*_MISREADINGS, *_RARER_MISREADINGS))
    return all(runs.isdisjoint(_runs(form)) for form in forms)


def _runs(letters: str) -> set[str]:
    runs = (letters[start : start + 3] for start in range(len(letters) - 2))
    return {run for run in runs if not run.isascii()}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _letters(text: str) -> str:
    plain = _folded(text)
    if not any(map(str.isalnum, plain)):
        return plain.strip().removeprefix("'")
    # With the marks, which are the vowels of Thai and of the Indian scripts.
    return "".join(sign for sign in plain if unicodedata.category(sign)[0] in "LMN")


def _ascii(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "", text.lower())
