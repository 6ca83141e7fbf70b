"""Clusters of the pool that lie far from every labeled row, and so may be classes of their own."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import HDBSCAN

from deepstate.curation.insights.neighbours import nearest
from deepstate.curation.insights.traits import Traits
from deepstate.curation.measure import Floats, Numbers

MOST_PROPOSALS = 10
# A cluster's rows are at least this many times as far from labeled rows as from their like.
LEAST_REMOTENESS = 1.3
_LABELED_NEIGHBOURS, _SHARE_SEARCHED, _LEAST_SEARCHED = 3, 0.08, 150


@dataclass(frozen=True)
class NewClass:
    """`rows` are places in the pool, the most typical first. `nearest` is a class number."""

    rows: Numbers
    description: str
    nearest: int
    remoteness: float


def find_new_classes(
    labeled: Floats, labels: Numbers, pool: Floats, traits: Traits
) -> list[NewClass]:
    """The likeliest first. The features are as `directions` gives them, and `traits` the pool's."""
    least = int(np.clip(len(pool) // 800, 5, 15))
    if len(pool) < 4 * least or not len(labeled):
        return []
    far, closest = nearest(labeled, _LABELED_NEIGHBOURS, pool)
    # Had the pool been like the labeled rows, so many pool rows would lie as near as those do.
    alike = int(np.clip(_LABELED_NEIGHBOURS * len(pool) / len(labeled), 3, 30))
    near, around = nearest(pool, max(alike, least))
    distance = far.mean(axis=1)
    remoteness = distance / np.maximum(near[:, :alike].mean(axis=1), 0.05)
    # Distance alone finds stray rows, and remoteness alone finds repeats of known ones.
    novelty = distance * remoteness
    novelty = (novelty + novelty[around[:, :least]].mean(axis=1)) / 2

    count = max(int(_SHARE_SEARCHED * len(pool)), min(_LEAST_SEARCHED, len(pool) // 2))
    searched = np.argsort(-novelty, kind="stable")[:count]
    clusters = _clusters(pool[searched], least)
    groups = [searched[clusters == number] for number in range(clusters.max() + 1)]
    groups = [
        rows
        for rows in groups
        if np.median(remoteness[rows]) >= LEAST_REMOTENESS
        and np.median(distance[rows]) > np.median(distance)
    ]
    groups.sort(key=lambda rows: -(novelty[rows] - np.median(novelty)).sum())
    return [
        NewClass(
            rows[np.argsort(-pool[rows] @ pool[rows].mean(axis=0), kind="stable")],
            traits.describe(np.isin(np.arange(len(pool)), rows)),
            int(np.bincount(labels[closest[rows]].ravel()).argmax()),
            float(np.median(remoteness[rows])),
        )
        for rows in groups[:MOST_PROPOSALS]
    ]


def _clusters(points: Floats, least: int) -> Numbers:
    """A cluster number for each point, or -1."""
    for single in (False, True):
        finder = HDBSCAN(least, min_samples=4, allow_single_cluster=single, copy=True)
        if (found := finder.fit_predict(points)).max() >= 0:
            break
    return np.asarray(found)
