"""Read a Keras 2 tokenizer's JSON, or a vocabulary file, as a recipe for `encode_texts`."""

import json
import re
from pathlib import Path
from typing import Any

from deepstate.datasets.readers.formats.streams import read_text
from deepstate.errors import InputError

TOKENIZER_FILTERS = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_PADDING = re.compile(r"|[<\[_]+(pad|padding|mask)[>\]_]*|PAD", re.IGNORECASE)
_UNKNOWN = re.compile(r"(?i:[<\[_]+(unk|unknown|oov)[>\]_]*)|UNK|OOV")
_SPECIAL = re.compile(r"[<\[].+[>\]]|PAD|UNK|OOV")
_LAYOUTS = (
    re.compile(r"(?P<word>.*?)(?:[,:] |[\t ,:;])(?P<number>\d+)[\t ]*"),
    re.compile(r" *(?P<number>\d+)(?:[,:] |[\t ,:;])(?P<word>.*)"),
)


def read_tokenizer(path: Path) -> dict[str, Any]:
    """The file that `Tokenizer.to_json()` gives."""
    stored = _json(_text(path))
    config = stored.get("config") if isinstance(stored, dict) else None
    if not isinstance(config, dict) or "word_index" not in config:
        raise InputError(
            f"{path} is not a Keras tokenizer's JSON. Write `tokenizer.to_json()` to a file, or "
            "name a list of words in model.vocabulary, or your own function in model.preprocess."
        )
    index, limit = _json(config["word_index"]), config.get("num_words")
    if not isinstance(index, dict) or not index:
        raise InputError(f"The tokenizer in {path} knows no words. Save it after fit_on_texts.")
    unknown = config.get("oov_token")
    if unknown is not None and not isinstance(unknown, str):
        unknown = json.dumps(unknown)  # `oov_token=True` is common, and JSON spells the key so.
    return {
        "kind": "text",
        "split": "characters" if config.get("char_level") else "separator",
        "separator": config.get("split", " "),
        "filters": config.get("filters", TOKENIZER_FILTERS),
        "lower": config.get("lower", True),
        "ids": {word: int(i) for word, i in index.items() if not limit or int(i) < limit},
        "unknown": index.get(unknown),
        "padding": "pre",
    }


def read_vocabulary(path: Path, size: int | None) -> dict[str, Any]:
    """Words in the order of their ids, or with their ids. `size` is that of the embedding.

    Only a tokenizer's JSON says how texts are split. For any other file, see `splitting`.
    """
    text = _text(path)
    stored = _json(text)
    if isinstance(stored, dict) and isinstance(stored.get("config"), dict):
        return read_tokenizer(path)
    if not isinstance(stored, dict | list):
        stored = _from_lines(re.split(r"\r\n?|\n", text.rstrip("\r\n")), size)
    ids = _number(stored, size) if isinstance(stored, list) else stored
    if all(isinstance(word, str) and key.isdecimal() for key, word in ids.items()):
        ids = {word: int(key) for key, word in ids.items()}
    columns = sum(len(word.split()) > 1 for word in ids) > len(ids) / 2
    if len(ids) < 2 or columns or not all(isinstance(number, int) for number in ids.values()):
        raise InputError(
            f"The layout of {path} is not that of a vocabulary. It must hold a word a line, alone "
            "or with its id before or behind it, or JSON that maps each word to its id."
        )
    unknown = next((ids[word] for word in ids if _UNKNOWN.fullmatch(word)), None)
    if unknown is None and min(ids.values()) == 2:
        unknown = 1
    vectorized = ids.get("[UNK]") == 1 or min(ids.values()) == 2
    padding = "post" if vectorized else "pre"
    return {"kind": "text", "lenient": True, "ids": ids, "unknown": unknown, "padding": padding}


def plain_words(ids: dict[str, int]) -> list[str]:
    """The tokens that come from texts, and not those that pad or stand for something."""
    patterns = (_SPECIAL, _PADDING, _UNKNOWN)
    return [word for word in ids if not any(pattern.fullmatch(word) for pattern in patterns)]


def _from_lines(lines: list[str], size: int | None) -> dict[str, int] | list[str]:
    for layout in _LAYOUTS:
        matches = [layout.fullmatch(line) for line in lines if line.strip()]
        # The first line may be a header.
        if matches and all(matches[1:]) and (matches[0] or len(matches) > 3):
            found = {_unquoted(_stripped(x["word"])): int(x["number"]) for x in matches if x}
            numbers = list(found.values())
            falling = numbers == sorted(numbers, reverse=True)
            too_large = size is not None and max(numbers) >= size
            are_counts = len(set(numbers)) < len(numbers) or (falling and too_large)
            return list(found) if are_counts else found
    return list(map(_stripped, lines))


def _stripped(word: str) -> str:
    return word.rstrip(" \t") or word[:1]  # A space alone is a token.


def _unquoted(word: str) -> str:
    """A CSV writer quotes a word that holds a comma or a quote."""
    quoted = re.fullmatch(r'"(.*[,"].*)"', word)
    return quoted[1].replace('""', '"') if quoted else word


def _number(words: list[Any], size: int | None) -> dict[str, int]:
    first = 1
    if words and _PADDING.fullmatch(str(words[0])):
        first = 0
    elif size is not None and size - len(words) in (0, 2):
        # The embedding has no spare row, or rows for padding and for unknown words.
        first = size - len(words)
    return {str(word): number for number, word in enumerate(words, first)}


def _text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.read_bytes()[:1] == b"\x80" or path.suffix in (".pkl", ".pickle"):
        raise InputError(
            f"{path} is a pickle, which can run code and is never opened. Load it yourself and "
            "write `tokenizer.to_json()` to a file."
        )
    return read_text(path)


def _json(value: Any) -> Any:
    """Parse for as long as the value is JSON text: `json.dump(tokenizer.to_json())` nests it."""
    while isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            break
    return value
