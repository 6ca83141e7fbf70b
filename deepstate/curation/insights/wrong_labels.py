"""Labels that are likely wrong: those that the other labeled rows make improbable."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import softmax
from sklearn.cluster import MiniBatchKMeans
from sklearn.covariance import empirical_covariance, shrunk_covariance
from sklearn.metrics import euclidean_distances

from deepstate.curation.features.space import Features
from deepstate.curation.insights.neighbours import directions, nearest
from deepstate.curation.measure import Floats, Mask, Numbers
from deepstate.curation.teacher import fit_blend, fit_teacher

# A class with fewer rows has too few others to vouch for each.
_LEAST_ROWS = 3
_PART, _NEIGHBOURS, _SHARE_OF_NEIGHBOURS = 4000, 3, 0.6
# A label this many times less likely than the best is kept from the second fit.
_SUSPECT = 20
_SHRINKAGE = 0.7
# Square distances, of which that between two rows taken at random is 2.
_NEARLY_EQUAL, _NEARER_THAN_USUAL = 0.1, 0.2


def table(
    probabilities: Floats,
    labels: Numbers,
    classes: Sequence[Any],
    ids: Sequence[Any],
    twins: Mapping[int, int],
) -> pd.DataFrame:
    """The rows whose label is not their likeliest class or that have a twin, likeliest first.

    `probabilities` (rows, classes) must come from a model that did not train on these labels.
    `score` is the chance that the label is wrong, were wrong labels spread evenly over classes.
    """
    chances, rows = np.asarray(probabilities, float), np.arange(len(labels))
    own, best = chances[rows, labels], chances.max(axis=1)
    noise = (np.sum(_SUSPECT * own < best) + 1) / (len(labels) + 2)
    by_mistake = noise * (1 - own) / max(len(classes) - 1, 1)
    scores = by_mistake / (by_mistake + (1 - noise) * own)
    listed = np.flatnonzero((own < best) | np.isin(rows, list(twins)))
    lines = []
    for row in listed[np.argsort(own[listed], kind="stable")].tolist():
        label, twin = classes[labels[row]], twins.get(row)
        other = chances[row].argmax() if own[row] < best[row] else labels[twins[row]]
        reason = f'"{classes[other]}" has a chance of {chances[row, other]:.0%}, '
        reason += f'and "{label}" of {own[row]:.0%}'
        if twin is not None:
            reason += f'; {ids[twin]} is the same or nearly, and is "{classes[labels[twin]]}"'
        conflict = None if twin is None else ids[twin]
        lines.append((ids[row], label, classes[other], scores[row], reason, conflict))
    columns = ["id", "label", "suggested", "score", "reason", "conflict"]
    return pd.DataFrame(lines, columns=columns, dtype=object).astype({"score": float})


def confused_pairs(suspects: pd.DataFrame) -> list[dict[str, Any]]:
    """Pairs of classes, with the count of rows that have one and look like the other."""
    pairs = Counter(map(tuple, map(sorted, suspects[["label", "suggested"]].to_numpy())))
    return [{"classes": list(pair), "rows": n} for pair, n in pairs.most_common() if n >= 3]


def out_of_fold(features: Features, labels: Numbers, classes: int, traffic: Mask) -> Floats:
    """(rows, classes): what the other rows say of each. Many rows are judged in even parts."""
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    parts = -(-len(labels) // _PART)
    counts = np.bincount(labels, minlength=classes)
    # A class too small to be dealt out takes part in full each time.
    small = np.flatnonzero(counts[labels] < 4 * _LEAST_ROWS * parts)[: _PART // 4]
    probabilities = np.zeros((len(labels), classes))
    for part in range(parts):
        rows = np.union1d(order[part::parts], small)
        probabilities[rows] = _judged(features.take(rows), labels[rows], classes, traffic[rows])
    alone = counts[labels] < _LEAST_ROWS
    probabilities[alone] = np.eye(classes)[labels[alone]]
    return probabilities


def conflicts(points: Floats, labels: Numbers) -> dict[int, int]:
    """For each row that has one, an equal or nearly equal row with another label."""
    cells = np.zeros(len(points), int)
    if len(points) > _PART:
        # Near rows share a cell, so the search need not cover every pair.
        finder = MiniBatchKMeans(2 * len(points) // _PART, n_init=1, random_state=0)
        cells = finder.fit_predict(directions(points, 16))
    found = {}
    for rows in (np.flatnonzero(cells == cell) for cell in np.unique(cells)):
        if len(rows) > 1:
            distances, places = nearest(points[rows], 8)
            usual = float(np.median(distances[:, -1])) ** 2
            near = distances**2 <= max(min(_NEARLY_EQUAL, _NEARER_THAN_USUAL * usual), 1e-4)
            clash = near & (labels[rows][places] != labels[rows][:, None])
            for row in np.flatnonzero(clash.any(axis=1)):
                found[int(rows[row])] = int(rows[places[row, clash[row].argmax()]])
    return found


def _judged(features: Features, labels: Numbers, classes: int, traffic: Mask) -> Floats:
    teacher, rows = fit_teacher(features, labels, classes, traffic), np.arange(len(labels))
    first, scores = teacher.out_of_fold(), teacher.left_out.copy()
    trusted = _SUSPECT * first[rows, labels] >= first.max(axis=1)
    if trusted.any() and not trusted.all():
        # Wrong labels mislead about their neighbours, so the worst are left out of a second fit.
        teacher = fit_teacher(features.take(trusted), labels[trusted], classes, traffic[trusted])
        scores[trusted] = teacher.left_out
        for side in np.unique(traffic[~trusted]):
            others = ~trusted & (traffic == side)
            scores[others] = teacher.scores(features.take(others), traffic=bool(side))
    # The teacher gives near 0 to all other classes. Likeness tells a close one from an absurd one.
    likeness = features.similarity(features) * trusted
    np.fill_diagonal(likeness, 0)
    for number in range(classes):
        closest = np.sort(likeness[:, labels == number], axis=1)[:, -_NEIGHBOURS:]
        mean = closest.mean(axis=1) if closest.size else 0
        scores[:, number] += _SHARE_OF_NEIGHBOURS * np.log(mean + 1e-3)
    views = (scores.astype(float), _nearness(features.points, labels, classes, trusted))
    # Each is calibrated alone: the two err on different rows, which their mean then shows.
    factors = (fit_blend([view[trusted]], labels[trusted], np.array([5.0]))[0] for view in views)
    odds = [max(factor, 0.1) * view for factor, view in zip(factors, views, strict=True)]
    return np.asarray(softmax(np.mean(odds, axis=0), axis=1))


def _nearness(points: Floats, labels: Numbers, classes: int, trusted: Mask) -> Floats:
    """(rows, classes): a shrunken linear discriminant, with each row out of its class's mean."""
    members = np.eye(classes, dtype=np.float32)[labels] * trusted[:, None]
    counts = members.sum(axis=0)
    means = members.T @ points / np.maximum(counts, 1)[:, None]
    spread = empirical_covariance((points - means[labels]) * trusted[:, None], assume_centered=True)
    spread = shrunk_covariance(spread.astype(float), _SHRINKAGE) + 1e-9 * np.eye(len(spread))
    factor = np.linalg.cholesky(spread)
    sides = (solve_triangular(factor, side.T, lower=True).T for side in (points, means))
    others = np.maximum(counts - members, 1)
    # The mean of the other rows lies further off, and that of few rows is less sure.
    distances = euclidean_distances(*sides, squared=True) * (counts / others) ** 2
    distances /= (1 + 1 / others) * len(spread)
    distances = np.where(counts > members, distances, distances.max(axis=1, keepdims=True))
    return np.asarray(4 * (distances.min(axis=1, keepdims=True) - distances))
