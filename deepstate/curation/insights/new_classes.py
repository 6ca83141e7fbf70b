"""Clusters of the pool that lie far from every labeled row, and so may be classes of their own."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.preprocessing import normalize

from deepstate.curation.insights.neighbours import nearest
from deepstate.curation.insights.traits import Traits
from deepstate.curation.measure import Floats, Mask, Numbers

MOST_PROPOSALS = 10
# A cluster's rows are at least this many times as far from labeled rows as from their like.
LEAST_REMOTENESS = 1.3
# The `_evidence` that some cluster needs for any to be proposed, and that the others then need.
_ALARM, _PLAUSIBLE = 0.55, 0.35
# A cluster has enough if so many of its rows were handed out and got no label.
_UNANSWERED = 3
_LABELED_NEIGHBOURS, _SHARE_SEARCHED, _LEAST_SEARCHED = 3, 0.08, 150


@dataclass(frozen=True)
class NewClass:
    """`rows` are places in the pool, the most typical first. `nearest` is a class number."""

    rows: Numbers
    description: str
    nearest: int
    remoteness: float


def find_new_classes(
    labeled: Floats, labels: Numbers, pool: Floats, traits: Traits, fit: Floats, unanswered: Mask
) -> list[NewClass]:
    """The likeliest first, and none unless one stands out from what known classes look like.

    The features are as `directions` gives them. For each pool row, `fit` is the teacher's highest
    score, and `unanswered` says whether labelers saw it and gave no class.
    """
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
    strengths = [
        _evidence(pool[rows], labeled, fit[rows], least)
        + (_ALARM if unanswered[rows].sum() >= _UNANSWERED else 0)
        for rows in groups
    ]
    if max(strengths, default=0) < _ALARM:
        return []
    groups = [rows for rows, own in zip(groups, strengths, strict=True) if own >= _PLAUSIBLE]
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


def _evidence(points: Floats, labeled: Floats, fit: Floats, least: int) -> float:
    """High for a large cluster whose centre is far from every label, and that fits no class.

    A known class in a new form is also far off, but the teacher still places it.
    """
    gap = float(nearest(labeled, 1, normalize(points.mean(axis=0, keepdims=True)))[0][0, 0])
    size = np.log(min(len(points) / (2 * least), 3))
    return float(max(gap - np.median(fit) + 0.2 * size, 0))


def _clusters(points: Floats, least: int) -> Numbers:
    """A cluster number for each point, or -1."""
    for single in (False, True):
        finder = HDBSCAN(least, min_samples=4, allow_single_cluster=single, copy=True)
        if (found := finder.fit_predict(points)).max() >= 0:
            break
    return np.asarray(found)
