"""Synonyms from a WordNet that is already on this machine, for nlpaug. Nothing is downloaded."""

import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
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

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._data = {pos: read(f"data.{name}") for pos, name in _FILES.items()}
        self._index = {
            pos: dict(
                line.partition(" ")[::2] for line in read(f"index.{name}").decode().split("\n")
            )
            for pos, name in _FILES.items()
        }

    def synonyms(self, word: str, pos: str) -> list[str]:
        """The other words of the commonest senses of `word` as a part of speech (n, v, a or r)."""
        word = word.lower()
        entry = self._index[pos].get(word, "").split()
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

    try:
        from textblob.en import parser
    except ModuleNotFoundError as error:
        raise DeepStateError(
            "The synonym operator needs an extra: pip install 'deepstate-rnn[synonyms]'. "
            "Or take synonym out of augment.text.operators."
        ) from error

    synonyms = cache(_load(locate(folder)).synonyms)

    class Model:
        @staticmethod
        def pos_tag(words: list[str]) -> list[list[str]]:
            tagged: list[list[str]] = parser.find_tags(words)
            return tagged

        @staticmethod
        def predict(word: str, pos: str | None = None) -> list[str]:
            return synonyms(word, pos) if pos in _FILES else []

    class LocalSynonyms(SynonymAug):  # type: ignore[misc]
        @classmethod
        def get_model(cls, *_: object) -> Model:
            return Model()

        def skip_aug(self, positions: list[int], tagged: list[list[str]]) -> list[int]:
            return [
                i for i in positions if Model.predict(tagged[i][0], _PLAIN_TAGS.get(tagged[i][1]))
            ]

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
        if place.is_dir():
            return WordNet(lambda name: (place / name).read_bytes())
        with zipfile.ZipFile(place) as archive:
            return WordNet(partial(_member, archive))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise DeepStateError(
            f"WordNet in {place} is not whole ({error}). Install it again."
        ) from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    return archive.read(f"wordnet/{name}")
