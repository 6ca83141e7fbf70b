"""The built-in text model's vocabulary: an encoder's subwords, or ones learnt from the texts.

A subword is written as in WordPiece: with ## in front, unless it begins a word. A script without
spaces has no such difference.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from deepstate.models.inputs import Array
from deepstate.models.preprocessing import LONGEST_SUBWORD, joint, runs, subword_splitter
from deepstate.models.sentences.encoder import SentenceEncoder

WIDTH = 128
# The root mean square of an embedding's numbers.
_SCALE = 0.5
# A learnt subword is in this many texts, so that none is a name or a number from a single one.
_LEAST_TEXTS = 2
_LONGEST_UNSPACED = 2
_OPENINGS = ("▁", "Ġ")
# Subwords that a model knows beside those of its texts, for the words that it first meets in use.
_COMMON = 6000
# So many known subwords show how the encoder's vectors map to an embedding's.
_ANCHORS = 1500


def used_subwords(texts: Iterable[str], inventory: Container[str]) -> list[str]:
    """Those of the inventory that these texts split into, the commonest first."""
    split = subword_splitter(inventory)
    counts = Counter(piece for text in texts for piece in split(text) if piece in inventory)
    return sorted(counts, key=lambda piece: (-counts[piece], piece))


def learnt_inventory(texts: Iterable[str]) -> set[str]:
    """Every letter, and each longer part of a word that several of the texts have."""
    words = Counter(word for text in set(texts) for word in set(runs(text)))
    counts: Counter[str] = Counter()
    for word, count in words.items():
        mark = joint(word)
        longest = LONGEST_SUBWORD if mark else _LONGEST_UNSPACED
        for start in range(len(word)):
            for end in range(start + 1, min(start + longest, len(word)) + 1):
                counts[(mark if start else "") + word[start:end]] += count
    return {x for x in counts if counts[x] >= _LEAST_TEXTS or len(x.removeprefix("##")) == 1}


class PretrainedSubwords:
    """A sentence encoder's subwords, and their vectors. `name` tells one encoder from another."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.name = folder, folder.name

    @cached_property
    def _encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self._folder)

    @cached_property
    def inventory(self) -> dict[str, int]:
        """The encoder's id for each subword that our splitting can give, the commonest first."""
        tokenizer = self._encoder.tokenizer
        inside = json.loads(tokenizer.to_str())["model"].get("continuing_subword_prefix")
        vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda pair: pair[1])
        # WordPiece marks what goes on with a word, and most others mark what begins one.
        opening = not inside and any(token.startswith(_OPENINGS) for token, _ in vocabulary)
        found: dict[str, int] = {}
        for token, number in vocabulary:
            if opening:
                begins, text = token.startswith(_OPENINGS), tokenizer.decode([number])
            else:
                text = token.removeprefix(inside or "")
                begins = text == token
            if len(parts := runs(text)) == 1 and len(parts[0]) <= LONGEST_SUBWORD:
                found.setdefault(("" if begins else joint(parts[0])) + parts[0], number)
        return found

    def common(self, texts: Iterable[str]) -> list[str]:
        """The commonest of the inventory in the scripts of these texts. Single letters lead."""
        letters = Counter("".join(texts).casefold())
        usual = letters.total() / 10_000
        scripts = {""} | {_script(x) for x in letters if letters[x] > usual}
        usable = [x for x in self.inventory if all(_script(letter) in scripts for letter in x)]
        return sorted(usable, key=lambda piece: len(piece.removeprefix("##")) > 1)[:_COMMON]

    def embedding(self, pieces: Sequence[str]) -> Array:
        """(pieces, width): the principal components of their vectors."""
        vectors = self._vectors(pieces)
        vectors -= vectors.mean(axis=0)
        axes = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1]
        reduced = vectors @ axes[:, :WIDTH]
        return np.asarray(reduced * _SCALE / (reduced.std() + 1e-9), np.float32)

    def more(self, pieces: Sequence[str], ids: dict[str, int], embedding: Array) -> Array:
        """Vectors for these pieces that go with an `embedding` of the known `ids`."""
        known = list(ids)[:: max(len(ids) // _ANCHORS, 1)]
        vectors = self._vectors([*known, *pieces])
        vectors = np.c_[vectors, np.ones(len(vectors))]
        wanted = embedding[[ids[piece] for piece in known]]
        mapping = np.linalg.lstsq(vectors[: len(known)], wanted, rcond=1e-3)[0]
        return np.asarray(vectors[len(known) :] @ mapping, np.float32)

    def _vectors(self, pieces: Sequence[str]) -> Array:
        return self._encoder.subword_vectors([self.inventory[piece] for piece in pieces])


def _script(letter: str) -> str:
    """Digits and signs go with any."""
    return unicodedata.name(letter, "?").split()[0] if letter.isalpha() else ""
