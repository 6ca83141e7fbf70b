"""Read a Keras 2 tokenizer's JSON, or a vocabulary file, as a recipe for `encode_texts`."""

import json
import re
import string
from pathlib import Path
from typing import Any

from deepstate.datasets.readers.formats.streams import read_text
from deepstate.errors import InputError

_TOKENIZER_FILTERS = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_PADDING = re.compile(r"|[<\[_]+(pad|padding|mask)[>\]_]*|PAD", re.IGNORECASE)
_UNKNOWN = re.compile(r"(?i:[<\[_]+(unk|unknown|oov)[>\]_]*)|UNK|OOV")
_SPECIAL = re.compile(r"[<\[].+[>\]]|PAD|UNK|OOV")
_WORD_AND_ID = re.compile(r"(.*?)[\t ,](\d+)")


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
        "filters": config.get("filters", _TOKENIZER_FILTERS),
        "lower": config.get("lower", True),
        "ids": {word: int(i) for word, i in index.items() if not limit or int(i) < limit},
        "unknown": index.get(unknown),
        "padding": "pre",
    }


def read_vocabulary(path: Path, size: int | None) -> dict[str, Any]:
    """Words in the order of their ids, or with their ids. `size` is that of the embedding."""
    text = _text(path)
    stored = _json(text)
    if isinstance(stored, dict) and isinstance(stored.get("config"), dict):
        return read_tokenizer(path)
    if not isinstance(stored, dict | list):
        lines = re.split(r"\r\n?|\n", text.rstrip("\r\n"))
        stored = [line.rstrip(" \t") or line[:1] for line in lines]  # A space alone is a token.
        pairs = [_WORD_AND_ID.fullmatch(line) for line in stored]
        if all(pairs):
            stored = {pair[1]: int(pair[2]) for pair in pairs if pair}
            if len(set(stored.values())) < len(stored):  # They are counts, not ids.
                stored = list(stored)
    ids = _number(stored, size) if isinstance(stored, list) else stored
    if all(isinstance(word, str) and key.isdecimal() for key, word in ids.items()):
        ids = {word: int(key) for key, word in ids.items()}
    if len(ids) < 2 or not all(isinstance(number, int) for number in ids.values()):
        raise InputError(f"{path} must hold a word a line, or JSON that maps each word to its id.")

    plain = [word for word in ids if word and not _SPECIAL.fullmatch(word)]
    unknown = next((ids[word] for word in ids if _UNKNOWN.fullmatch(word)), None)
    if unknown is None and min(ids.values()) == 2:
        unknown = 1
    lower = all(word == word.lower() for word in plain)
    # The words themselves show how the texts were split.
    vectorized = ids.get("[UNK]") == 1 or min(ids.values()) == 2
    if all(len(word) == 1 for word in plain):
        split = "characters"
    else:
        split = "words" if lower and any(word in ",.?!" for word in plain) else "separator"
    return {
        "kind": "text",
        "split": split,
        "separator": None if vectorized else " ",
        "filters": string.punctuation if vectorized else _TOKENIZER_FILTERS,
        "lower": lower,
        "lenient": True,
        "ids": ids,
        "unknown": unknown,
        "padding": "post" if vectorized else "pre",
    }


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
