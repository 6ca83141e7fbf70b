"""A set of rows as points, and how alike two of them are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from deepstate._plugins import load_object
from deepstate.curation.features.images import image_features
from deepstate.curation.features.sentences import sentence_features
from deepstate.curation.features.series import series_features, series_summaries
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError
from deepstate.selection.geometry import rbf_kernel

Array = NDArray[Any]
# One vector a row. It depends on that row alone, so it can be cached.
Featurizer = Callable[[Rows], Array]

_REFERENCE_ROWS = 512
_SKETCH_WIDTH, _MOST_CHARACTERS = 384, 1000
_SHARE_OF_GRAMS = 0.25
_GAMMA, _GAMMA_OF_SUMMARIES = 0.35, 1.0
# The n-grams that more than this share of pairs of texts have in common are multiplied densely.
_DENSE_FROM, _MOST_DENSE = 0.002, 1024


@dataclass(frozen=True)
class Features:
    """Attributes:
    points: (rows, width), with a mean square distance of 1 from their centre.
    grams: for text, sparse TF-IDF of character 1- to 4-grams.
    second: another way to see the rows, which suits some data and not other. For text it is sparse
        TF-IDF of words and their pairs; for series, each channel's levels, scaled like the points.
    share_of_grams: in `similarity`, beside the points. At 1, those are only a sketch of the grams.
    share_of_second: in `similarity`, beside both.
    """

    points: NDArray[np.float32]
    grams: Any = None
    second: Any = None
    share_of_grams: float = 0.0
    share_of_second: float = 0.0

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Any) -> "Features":
        grams, second = (None if x is None else x[rows] for x in (self.grams, self.second))
        return replace(self, points=self.points[rows], grams=grams, second=second)

    def joined(self, other: "Features") -> "Features":
        points = np.vstack([self.points, other.points])
        grams, second = _stacked(self.grams, other.grams), _stacked(self.second, other.second)
        return replace(self, points=points, grams=grams, second=second)

    def similarity(self, other: "Features") -> NDArray[np.float32]:
        """(rows, other's rows): a kernel, which is 1 for equal rows."""
        result = np.zeros((len(self), len(other)), np.float32)
        if self.share_of_grams < 1:
            result += (1 - self.share_of_grams) * rbf_kernel(self.points, other.points, _GAMMA)
        if self.share_of_grams:
            cosines = _products(self.grams, other.grams)
            result += self.share_of_grams / 2 * cosines * (1 + cosines)
        if self.share_of_second:
            if sparse.issparse(self.second):
                second = _products(self.second, other.second)
            else:
                second = rbf_kernel(self.second, other.second, _GAMMA_OF_SUMMARIES)
            result += self.share_of_second * (second - result)
        return result


def _stacked(one: Any, other: Any) -> Any:
    if sparse.issparse(one):
        return sparse.vstack([one, other], "csr")
    return None if one is None else np.vstack([one, other])


def unit_length(points: Array) -> Array:
    return np.asarray(points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9))


def _products(one: Any, other: Any) -> Array:
    """Of each row with each of the other's. A few common n-grams would take most of the time."""
    pairs = one.getnnz(axis=0) / max(one.shape[0], 1) * other.getnnz(axis=0)
    shared = np.flatnonzero(pairs)
    shared = shared[np.argsort(-pairs[shared], kind="stable")]
    count = min((pairs > _DENSE_FROM * other.shape[0]).sum(), _MOST_DENSE)
    common, rare = shared[:count], shared[count:]
    result = (one[:, rare] @ other[:, rare].T).toarray()
    result += one[:, common].toarray() @ other[:, common].toarray().T
    return np.asarray(result)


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


def features_of(rows: Rows, vectors: Featurizer | None, first: int | None = None) -> Features:
    """Scales and weights come from these rows together, or from so many `first` ones of them."""
    if rows.values is None:
        return _text_features(rows, vectors, first)
    assert vectors
    points = _as_cached(vectors(rows))
    spread = points[:first].std(axis=0)
    points /= spread + 0.1 * spread.mean() + 1e-9
    summaries = _centred(series_summaries(rows), first) if rows.kind == "series" else None
    return Features(_centred(points, first), second=summaries)


def _text_features(rows: Rows, vectors: Featurizer | None, first: int | None) -> Features:
    texts = rows.table["text"]
    grams = _tf_idf(texts, first, analyzer="char", ngram_range=(1, 4))
    # A word is put before each text, so that its own first word makes a pair.
    words = _tf_idf("_ " + texts, first, token_pattern=r"\w+", ngram_range=(1, 2))
    if vectors is None:
        from scipy.linalg import clarkson_woodruff_transform as sketch

        points, share = sketch(grams.T, _SKETCH_WIDTH, seed=0).T.toarray(), 1.0
    else:
        points, share = _as_cached(vectors(rows)), _SHARE_OF_GRAMS
    return Features(_centred(points.astype(np.float32), first), grams, words, share)


def _as_cached(vectors: Array) -> Array:
    """The cache holds half precision, and must change nothing."""
    return vectors.astype(np.float16).astype(np.float32)


def _centred(points: Array, first: int | None) -> Array:
    """In place."""
    known = points[:first]
    points -= known.mean(axis=0)
    points /= np.linalg.norm(known) / np.sqrt(len(known)) + 1e-9
    return points


def content_of(rows: Rows) -> Any:
    """What a user's function is given: a list of texts, or a copy of the array."""
    return rows.table["text"].tolist() if rows.values is None else np.array(rows.values)


def _tf_idf(texts: "pd.Series[str]", first: int | None, **terms: Any) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    hashing = HashingVectorizer(alternate_sign=False, norm=None, dtype=np.float32, **terms)
    counts = hashing.transform(" " + texts.str[:_MOST_CHARACTERS] + " ")
    return TfidfTransformer(sublinear_tf=True).fit(counts[:first]).transform(counts)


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
