"""Small trained classifiers, made once for all tests that need one."""

from functools import cache

import numpy as np
from sklearn.datasets import load_digits

from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit

WORDS = ["", "?", *(f"w{a}{b}" for a in "abc" for b in "abcdefghij")]


@cache
def digits():
    """A weak model, and images with labels that it has not seen."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    images, labels = (data.images[order] / 16).astype(np.float32), data.target[order]
    model = build_model(input_shape=(8, 8), classes=10, units=24)
    fit(model, images[:400], labels[:400], epochs=11, batch_size=32, learning_rate=0.02)
    return model, images[400:], labels[400:]


@cache
def sentences():
    """The same for token ids, padded in front. Each class prefers its own ten of WORDS."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=900)
    topics = np.where(rng.random((900, 7)) < 0.5, labels[:, None], rng.integers(3, size=(900, 7)))
    tokens = 2 + 10 * topics + rng.integers(10, size=(900, 7))
    tokens *= np.arange(7) >= rng.integers(4, size=(900, 1))
    model = build_model(
        input_shape=(7,), classes=3, architecture="gru", units=8, vocabulary_size=len(WORDS)
    )
    fit(model, tokens[:400], labels[:400], epochs=3, batch_size=32, learning_rate=0.02)
    return model, tokens[400:], labels[400:]
