"""Texts as the vectors of a pretrained sentence encoder."""

from collections.abc import Callable
from pathlib import Path

from deepstate.datasets.rows import Rows
from deepstate.models.sentences.encoder import SentenceEncoder, Vectors


def sentence_features(folder: Path) -> Callable[[Rows], Vectors]:
    encoder = SentenceEncoder(folder)
    return lambda rows: encoder.encode(rows.table["text"].tolist())
