"""Token ids and frozen word vectors for the text subjects, learnt on their training rows."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

WIDTH = 256
_UNKNOWN = 1
_MOST_WORDS = 20_000
_WINDOW = 5
_WORD = re.compile(r"\w+(?:'\w+)?")


def learn_vocabulary(texts: Sequence[str]) -> dict[str, int]:
    """Ids from 2 for the words seen at least twice. 0 is padding and 1 an unknown word."""
    counts = Counter(word for text in texts for word in _WORD.findall(text.lower()))
    common = [word for word, count in counts.most_common(_MOST_WORDS) if count > 1]
    return {word: number for number, word in enumerate(common, start=2)}


def encode(texts: Sequence[str], vocabulary: dict[str, int], steps: int) -> NDArray[np.int32]:
    """(rows, steps): the first words of each text, padded in front."""
    tokens = np.zeros((len(texts), steps), dtype=np.int32)
    for row, text in zip(tokens, texts, strict=True):
        words = _WORD.findall(text.lower())[:steps] or [""]
        row[-len(words) :] = [vocabulary.get(word, _UNKNOWN) for word in words]
    return tokens


def word_vectors(tokens: NDArray[np.int32], size: int) -> NDArray[np.float32]:
    """(size, WIDTH), from factorizing the words' positive pointwise mutual information.

    That is the matrix which word2vec factorizes implicitly (Levy and Goldberg 2014).
    """
    counts = sparse.csr_array((size, size), dtype=np.float32)
    for gap in range(1, _WINDOW + 1):
        left, right = tokens[:, :-gap], tokens[:, gap:]
        real = left > 0
        weights = np.full(real.sum(), (_WINDOW + 1 - gap) / _WINDOW, dtype=np.float32)
        counts += sparse.csr_array((weights, (left[real], right[real])), shape=(size, size))
    pairs = (counts + counts.T).tocoo()
    totals = pairs.sum(axis=1)
    contexts = totals**0.75 / (totals**0.75).sum()
    pairs.data = np.maximum(np.log(pairs.data / totals[pairs.row] / contexts[pairs.col]), 0)
    axes, strengths, _ = randomized_svd(pairs.tocsr(), min(WIDTH, size), n_iter=3, random_state=0)
    vectors = axes * np.sqrt(strengths)
    vectors *= 4 / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    vectors[0] = 0
    return np.asarray(vectors, dtype=np.float32)
