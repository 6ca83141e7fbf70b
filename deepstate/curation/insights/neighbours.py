"""Which rows are alike, by their features."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from deepstate.curation.measure import Floats, Numbers


def directions(features: Any, size: int = 64) -> Floats:
    """The features' main components at unit length, in which distances are quick and telling."""
    if min(features.shape) > size:
        features = PCA(size, svd_solver="randomized", random_state=0).fit_transform(features)
    else:
        features = features - features.mean(axis=0)
    return np.asarray(normalize(features), np.float32)


def nearest(among: Floats, count: int, to: Floats | None = None) -> tuple[Floats, Numbers]:
    """Distances to, and places of, the nearest rows: for each of `to`, or for each row itself."""
    count = min(count, len(among) - (to is None))
    distances, places = NearestNeighbors(algorithm="brute").fit(among).kneighbors(to, count)
    return distances, places
