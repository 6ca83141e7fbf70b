"""A set of rows as points, and how alike two of them are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate._plugins import load_object
from deepstate.curation.features.images import image_features
from deepstate.curation.features.sentences import sentence_features
from deepstate.curation.features.series import series_features
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError

Array = NDArray[Any]
# One vector a row. It depends on that row alone, so it can be cached.
Featurizer = Callable[[Rows], Array]

_REFERENCE_ROWS = 512
_SKETCH_WIDTH, _MOST_CHARACTERS = 384, 1000
_GAMMA, _SHARE_OF_GRAMS = 0.35, 0.25


@dataclass(frozen=True)
class Features:
    """Attributes:
    points: (rows, width), with a mean square distance of 1 from their centre.
    grams: for text, sparse TF-IDF of character 2- to 5-grams.
    share_of_grams: their share of `similarity`. At 1, the points are only a sketch of them.
    """

    points: NDArray[np.float32]
    grams: Any = None
    share_of_grams: float = 0.0

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Any) -> "Features":
        grams = None if self.grams is None else self.grams[rows]
        return replace(self, points=self.points[rows], grams=grams)

    def similarity(self, other: "Features") -> NDArray[np.float32]:
        """(rows, other's rows): a kernel, which is 1 for equal rows."""
        result = np.zeros((len(self), len(other)), np.float32)
        if self.share_of_grams < 1:
            result += self.points @ other.points.T
            result -= np.square(self.points).sum(axis=1, keepdims=True) / 2
            result -= np.square(other.points).sum(axis=1) / 2
            # Far pairs would give subnormal numbers, with which processors are very slow.
            np.exp((2 * _GAMMA * result).clip(-20, 0), out=result)
            result *= 1 - self.share_of_grams
        if self.share_of_grams:
            cosines = (self.grams @ other.grams.T).toarray()
            result += self.share_of_grams / 2 * cosines * (1 + cosines)
        return result


def reference_rows(rows: Rows) -> Rows:
    """The few rows on which a featurizer is set up. Their order plays no part."""
    return rows.take(np.argsort(rows.table["digest"].to_numpy(), kind="stable")[:_REFERENCE_ROWS])


def featurizer(
    reference: Rows, seed: int, *, encoder: Path | None = None, function: str | None = None
) -> Featurizer | None:
    """For rows like `reference`. None for texts with no encoder, whose n-grams need no cache."""
    if function:
        return lambda rows: _their_features(function, rows)
    if reference.kind == "text":
        return sentence_features(encoder) if encoder else None
    return (image_features if reference.kind == "image" else series_features)(reference, seed)


def features_of(rows: Rows, vectors: Featurizer | None) -> Features:
    """Scales and weights come from all these rows together, so give them all in one call."""
    grams = _grams(rows) if rows.values is None else None
    if vectors is None:
        from scipy.linalg import clarkson_woodruff_transform as sketch

        points, share = sketch(grams.T, _SKETCH_WIDTH, seed=0).T.toarray(), 1.0  # type: ignore[union-attr]
    else:
        # The cache holds half precision, and must change nothing.
        points, share = vectors(rows).astype(np.float16), 0.0 if grams is None else _SHARE_OF_GRAMS
    points = points.astype(np.float32)
    points -= points.mean(axis=0)
    if grams is None:
        spread = points.std(axis=0)
        points /= spread + 0.1 * spread.mean() + 1e-9
    points /= np.linalg.norm(points) / np.sqrt(len(points)) + 1e-9
    return Features(points, grams, share)


def content_of(rows: Rows) -> Any:
    """What a user's function is given: a list of texts, or a copy of the array."""
    return rows.table["text"].tolist() if rows.values is None else np.array(rows.values)


def _grams(rows: Rows) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    hashing = HashingVectorizer(
        analyzer="char", ngram_range=(2, 5), alternate_sign=False, norm=None, dtype=np.float32
    )
    counts = hashing.transform(" " + rows.table["text"].str[:_MOST_CHARACTERS] + " ")
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts)


def _their_features(reference: str, rows: Rows) -> Array:
    function = load_object(reference)
    try:
        vectors = np.asarray(function(content_of(rows)), np.float32)
    except Exception as error:
        raise InputError(
            f"teacher.features ({reference}) failed: {type(error).__name__}: {error}"
        ) from error
    if vectors.ndim != 2 or len(vectors) != len(rows) or not (np.abs(vectors) < 6e4).all():
        raise InputError(
            f"teacher.features ({reference}) gave shape {vectors.shape} for {len(rows):,} rows. "
            "It must give one vector a row, of numbers between -60,000 and 60,000."
        )
    return vectors
