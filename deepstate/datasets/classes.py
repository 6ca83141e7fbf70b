"""Class names: their order, the class that a typed label means, and what looks like none."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from deepstate.errors import some

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
# As NumPy and MATLAB write whole numbers, and so the UCR archive its classes.
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?e\+00?\d")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# The keys under which labeling tools keep a class's name.
_NAME_KEYS = ("choices", "taxonomy", "label", "name", "value")
_MARKS = {"0": False, "false": False, "1": True, "true": True}
# What programs write for a missing value, and what only among numbers is sure to be one.
_MISSING = re.compile(r"nan|NaN|NAN|NaT|<NA>|null|NULL|undefined|\\N|#N/A|#[A-Z/0]+[!?]")
_MISSING_NUMBER = re.compile(r"(?i)nan|null|none|n[/.]?a\.?|-?inf|[?.-]+")
_NO_LABEL = re.compile(
    r"(?i)na[nt]|null|none|undefined|<?na>?|#?n[/.]a\.?|\\N|[?-]+|#[a-z/0]+[!?]|set\(\)"
    r"|unlabell?ed|no[ _]label|unsup|abstain|skipped|todo|tbd"
)


def labels_in(cell: str) -> list[str] | None:
    """The labels in a cell, which may hold a list of them as JSON or Python writes it.

    None when it holds some other structure, such as spans.
    """
    cell = cell.strip()
    if not cell.startswith(("[", "{", "('", "()")):
        return [cell] if cell else []
    # NumPy writes a list with no commas.
    gap = r"(?<=')\s+(?=')" if "'" in cell else r"(?<=[\d.])\s+(?=\d)"
    literal = re.sub(gap, ",", cell[:9999])
    for parse, text in ((json.loads, cell), (ast.literal_eval, literal)):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        try:
            return list(dict.fromkeys(filter(None, _names(value))))
        except (LookupError, RecursionError):
            return None
    return [cell]


def answers_in(cell: str) -> list[str]:
    """A tool's export may list what several people answered. Then each answer, as a cell."""
    with suppress(ValueError, RecursionError):
        listed = json.loads(cell) if cell.startswith("[") else []
        keys = {"choices", "taxonomy", "value"}
        if listed and all(isinstance(item, dict) and keys & {*item} for item in listed):
            return list(map(json.dumps, listed))
    return [cell]


def _names(value: object) -> Iterator[str]:
    if isinstance(value, dict) and value:
        keys = [key for key in _NAME_KEYS if key in value]
        if keys and not {"start", "start_offset"} & {*value}:
            # A taxonomy's choice is a path, which ends in the class.
            found = value[keys[0]]
            yield from _names([path[-1] for path in found] if keys[0] == "taxonomy" else found)
        elif _are_marks(value.values()):
            yield from (str(name) for name, mark in value.items() if mark_of(str(mark)))
        else:
            raise LookupError
    elif isinstance(value, list) and len(value) > 2 and _are_marks(value):
        yield from (str(place) for place, mark in enumerate(value) if mark_of(str(mark)))
    elif isinstance(value, list | tuple | set | dict):
        for item in value:
            if isinstance(item, list | tuple):
                raise LookupError
            yield from _names(item)
    elif value is not None:
        yield str(value).strip()


@lru_cache
def mark_of(cell: str) -> bool | None:
    """What 0 and 1, or true and false, say in any spelling. None for anything else."""
    return _MARKS.get(label_key(cell))


def _are_marks(values: Iterable[object]) -> bool:
    return all(mark_of(str(value)) is not None for value in values)


def missing_marks(labels: Iterable[str], known: Collection[str]) -> set[str]:
    """Those of the labels that stand for a missing one, unless they are `known` as classes."""
    names = {*labels} - {""}
    marks = {name for name in names if _MISSING.fullmatch(name)}
    likely = {name for name in names if _MISSING_NUMBER.fullmatch(name)}
    others = names - marks - likely
    if others and all(_NUMBER.fullmatch(label_key(name)) for name in others):
        marks |= likely
    return marks - {*known}


def takes_names(names: Sequence[str], known: Collection[str]) -> bool:
    """Whether numbered labels take their file's `names`: not if the classes are the numbers."""
    return not (known and all(map(str.isdecimal, known)) and not {*names} & {*known})


def doubts(counts: Mapping[str, int]) -> Iterator[str]:
    """A warning for each way in which these classes, with their rows, look like a misreading."""
    names = set(counts)
    keys = {name: label_key(name) for name in names}
    negative = [name for name in names if re.fullmatch(r"-\d+", keys[name])]
    # Beside 0 and 1 alone, or beside -2, -1 is a rating.
    rated = {*keys.values()} <= {"-1", "0", "1"} or "-2" in keys.values()
    marks = sorted([*filter(_NO_LABEL.fullmatch, names), *([] if rated else negative)])
    if marks:
        yield (
            f"The class {some(marks)} often means unlabeled. If it does here, "
            f"set data.missing_labels to {json.dumps(marks)}."
        )
    if joined := [f'"{name}"' for name in sorted(names) if _joins(name, names)]:
        yield (
            f"These classes may be several labels in one: {some(joined, 3)}. If they are, set "
            "data.multi_label to true, and data.label_separator to the mark between them."
        )
    single = sum(count == 1 for count in counts.values())
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", name)) for name in names)
    if len(names) > 10 and max(single, fractions) > len(names) / 2:
        look = "are fractions" if fractions > single else "have a single row"
        yield f"Most of the {len(names):,} classes {look}. Check data.label_column."


def _joins(name: str, names: set[str]) -> bool:
    """Whether a name lists other classes, as "a#b", "a b" and "{a,b}" do."""
    marks = r'[#|;,+/\[\]{}"]'
    lists = ({*map(str.strip, re.split(gap, name))} - {""} for gap in (marks, " "))
    return any(len(parts) > 1 and parts <= names for parts in lists)


def label_key(text: str) -> str:
    """What the spellings of one label share: no case, stray spaces, or last "." or ".0"."""
    key = " ".join(unicodedata.normalize("NFKC", text).split()).casefold()
    key = key.removesuffix(".") or key
    whole = _WHOLE_NUMBER.fullmatch(str(float(key)) if _SCIENTIFIC.fullmatch(key) else key)
    return whole[1] if whole else key


def match_label(text: str, classes: Sequence[str]) -> str | None:
    """The class that `text` names; None when it names none, or could name several."""
    for exact in (text, text.strip()):
        if exact in classes:
            return exact
    key = label_key(text)
    matches = [name for name in classes if label_key(name) == key]
    if not matches and key.isdecimal():
        # A spreadsheet saves the class "007" as 7.
        digits = key.lstrip("0")
        matches = [name for name in classes if name.isdecimal() and name.lstrip("0") == digits]
    return matches[0] if len(matches) == 1 else None


def sort_classes(labels: Iterable[str]) -> list[str]:
    """The distinct labels: by value when all are numbers, else with "c2" before "c10"."""
    names = set(labels)
    if all(_NUMBER.fullmatch(name) for name in names):
        return sorted(names, key=lambda name: (float(name), name))

    def natural(name: str) -> tuple[list[str], str]:
        parts = re.split(r"(\d+)", name)
        return [part.zfill(30) if part.isdecimal() else part for part in parts], name

    return sorted(names, key=natural)


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map each label to the most frequent spelling of it, such as " Spam" to "spam".

    Single letters keep their case: in handwriting, "a" and "A" are two classes.
    """
    usual: dict[str, str] = {}
    spellings = {}
    for label, _ in counts.most_common():
        key = label.strip() if len(label.strip()) == 1 else label_key(label)
        name = key if _SCIENTIFIC.fullmatch(label) else " ".join(label.split())
        spellings[label] = usual.setdefault(key, unicodedata.normalize("NFC", name))
    return spellings
