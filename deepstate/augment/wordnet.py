"""Synonyms from a WordNet that is already on this machine, for nlpaug. Nothing is downloaded."""

import importlib.util
import os
import sys
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from deepstate.errors import DeepStateError

SYSTEM_FOLDERS = (Path("/usr/share/wordnet"), Path("/usr/share/wordnet-3.0/dict"))

_FILES = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}
# Tags of words in their plain form, so that the synonym fits the sentence as it is.
_PLAIN_TAGS = {"NN": "n", "VB": "v", "VBP": "v", "JJ": "a", "RB": "r"}
_KEPT = frozenset(("be", "am", "are", "have", "do", "not", "never", "please", "will", "can", "so"))
# Senses are listed by frequency, and the rare ones change a sentence's meaning.
_SENSES = 2


class WordNet:
    """The `index.*` and `data.*` files of WordNet 3, as nlpaug's model of synonyms.

    NLTK's reader wants files that Debian does not ship, and takes seconds to start.
    """

    def __init__(self, folder: Path | zipfile.Path) -> None:
        self._data: dict[str, bytes] = {}
        self._index: dict[str, dict[str, str]] = {}
        for pos, name in _FILES.items():
            self._data[pos] = (folder / f"data.{name}").read_bytes()
            lines = (folder / f"index.{name}").read_text(encoding="utf-8").split("\n")
            self._index[pos] = dict(line.partition(" ")[::2] for line in lines)

    def pos_tag(self, words: list[str]) -> list[list[str]]:
        from textblob.en import parser

        return list(parser.find_tags(words))

    def predict(self, word: str, pos: str = "") -> list[str]:
        """The other words of the commonest senses of `word` as a part of speech (n, v, a or r)."""
        word = word.lower()
        entry = self._index.get(pos, {}).get(word, "").split()
        if not entry or word in _KEPT or len(word) < 3:
            return []
        found = []
        data = self._data[pos]
        for offset in map(int, entry[-int(entry[1]) :][:_SENSES]):
            fields = data[offset : data.index(b"|", offset)].decode().split()
            # Adjectives may carry a mark of position, such as "(p)".
            found += [name.partition("(")[0] for name in fields[4 : 4 + 2 * int(fields[3], 16) : 2]]
        return [name for name in dict.fromkeys(found) if name.islower() and name != word]


def synonym_augmenter(folder: str | None, **settings: Any) -> Any:
    """nlpaug's `SynonymAug`, on local WordNet files and TextBlob's tagger, which is built in."""
    from nlpaug.augmenter.word import SynonymAug

    if not importlib.util.find_spec("textblob"):
        raise DeepStateError(
            "The synonym operator needs an extra: pip install 'deepstate-rnn[synonyms]'. "
            "Or take synonym out of augment.text.operators."
        )
    wordnet = _load(locate(folder))

    class LocalSynonyms(SynonymAug):  # type: ignore[misc]
        def get_model(self, *_: object) -> WordNet:
            return wordnet

        def skip_aug(self, positions: list[int], tagged: list[list[str]]) -> list[int]:
            plain = [(word, _PLAIN_TAGS.get(tag, "")) for word, tag in tagged]
            return [position for position in positions if wordnet.predict(*plain[position])]

    return LocalSynonyms(**settings)


def locate(folder: str | None) -> Path:
    """WordNet's folder, or NLTK's archive of it."""
    for place in [Path(folder)] if folder else _usual_places():
        if (place / "index.noun").is_file() or (place.suffix == ".zip" and place.is_file()):
            return place.resolve()
    where = f"in {folder}" if folder else "installed"
    raise DeepStateError(
        f"The synonym operator needs WordNet, which is not {where}. Get it with "
        "`sudo apt install wordnet-base` or `python -m nltk.downloader wordnet`, name its folder "
        "in augment.text.wordnet_path, or take synonym out of augment.text.operators."
    )


def _usual_places() -> Iterator[Path]:
    roots = [Path(root) for root in os.environ.get("NLTK_DATA", "").split(os.pathsep) if root]
    homes = (
        Path.home(),
        os.environ.get("APPDATA", sys.prefix),
        sys.prefix,
        "/usr/share",
        "/usr/local/share",
    )
    for root in (*roots, *(Path(home, "nltk_data") for home in homes)):
        yield root / "corpora" / "wordnet"
        yield root / "corpora" / "wordnet.zip"
    yield from SYSTEM_FOLDERS


@cache
def _load(place: Path) -> WordNet:
    try:
        return WordNet(place if place.is_dir() else zipfile.Path(place, "wordnet/"))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise DeepStateError(
            f"WordNet in {place} is not whole ({error}). Install it again."
        ) from error
