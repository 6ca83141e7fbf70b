"""The training set of a round: every label so far, and the teacher's guesses on the pool."""

import logging
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.data import Data
from deepstate.curation.features.space import unit_length
from deepstate.curation.options import LoopSettings
from deepstate.curation.view import TeacherView
from deepstate.datasets.content import content_keys
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.windows import overlapping
from deepstate.errors import some
from deepstate.models.subwords import PretrainedSubwords
from deepstate.models.training import TrainingSet

log = logging.getLogger(__name__)

Array = NDArray[Any]

# The most rows of the first file, and the bounds of their share of the weight.
_MOST_FIRST_ROWS, _SHARE_OF_FIRST = 40_000, (0.15, 0.4)
# Weights, where a guessed row has 1. A row's variants share theirs.
_WEIGHT_OF_ANSWERED = 4.0
_WEIGHT_OF_VARIANTS = {"text": 0.3, "series": 0.5, "image": 1.0}
_WIDTH_OF_VECTORS = 384


def trains_on_guesses(settings: LoopSettings) -> bool:
    """A user's own training function takes class numbers, and so is given people's labels alone."""
    return settings.teacher.enabled and not settings.train.function


def gather(
    data: Data, view: TeacherView, settings: LoopSettings, rng: np.random.Generator
) -> TrainingSet:
    """A row that has no label gets a `guess`."""
    rows = rows_to_train(data, view, settings, rng)
    targets = _targets(rows.table, view)
    guesses = pd.Series(np.array(view.classes)[targets.argmax(axis=1)], dtype="str")
    rows = rows.assign(guess=guesses.where(rows.table["label"].isna()))
    weights = row_weights(rows, view, data)
    if settings.metric.is_by_class:
        weights = weights * np.einsum("ij,j->i", targets, np.sqrt(view.class_weights))
    return training_set(rows, view.classes, targets, weights, data, settings)


def rows_to_train(
    data: Data, view: TeacherView, settings: LoopSettings, rng: np.random.Generator
) -> Rows:
    """Every label takes part, so a rejected or undone round loses none.

    Each row gets a `role`, and the id of its `origin`. A disputed one has its likeliest answer.
    """
    if gone := sorted(set(data.labels).difference(data.pool.ids[data.pool_labels.notna()])):
        log.warning(
            "%d labeled rows of a withdrawn batch have left the pool: %s. Their labels are kept, "
            "and train once a pool file has these rows again.",
            len(gone),
            some(gone),
        )
    parts = _from_pool(data, data.trainable, "pool")
    if trains_on_guesses(settings):
        guessed = view.numbers[~data.is_held_out[view.numbers] & ~view.is_probe]
        parts += _from_pool(data, guessed, "guess")
    rows = _without(concat([*parts, _first_rows(data, rng)]), held_out_rows(data, view))
    table = rows.table
    settled = view.reliability.settled(table.assign(id=table["origin"]))
    is_answered = table["role"].str.startswith("pool") & data.task.has_only(settled, view.classes)
    return rows.assign(label=settled.where(is_answered, table["label"]))


def training_set(
    rows: Rows,
    classes: list[str],
    targets: Array,
    weights: Array,
    data: Data,
    settings: LoopSettings,
) -> TrainingSet:
    # The validation rows are not like traffic, so they would stop training on guesses too early.
    validation = data.split("validation", variants=True)
    return TrainingSet(
        rows=rows,
        classes=classes,
        # A round stores the targets at half precision, which must change nothing.
        targets=targets.astype(np.float16, copy=False),
        weights=weights.astype(np.float32),
        validation=validation.take([]) if trains_on_guesses(settings) else validation,
        max_vocabulary=settings.model.vocabulary_size,
    )


def with_features(gathered: TrainingSet, data: Data, view: TeacherView) -> TrainingSet:
    """With the teacher's features of each row that it saw, and its sentence encoder's subwords.

    A variant has the vector of the row that it comes from.
    """
    table = gathered.rows.table
    encoder = data.encoder if gathered.rows.kind == "text" else None
    if encoder is None and gathered.rows.kind == "text":
        return gathered
    seen = concat([view.labeled.rows, view.pool.rows.assign(traffic=True)]).table
    parts = [part.features.points for part in (view.labeled, view.pool)]
    # Random filters are all alike, so a part of them will do.
    step = 1 if encoder else ceil(parts[0].shape[1] / _WIDTH_OF_VECTORS)
    points = unit_length(np.vstack([part[:, ::step] for part in parts]))
    # A row of the first file and one of the pool may have the same id.
    places = {key: n for n, key in enumerate(zip(seen["traffic"], seen["id"], strict=True))}
    keys = zip(~table["role"].str.startswith("training"), _origins(table), strict=True)
    vectors = np.pad(points, [(0, 1), (0, 0)])[[places.get(key, -1) for key in keys]]
    pretrained = PretrainedSubwords(encoder) if encoder else None
    return replace(gathered, vectors=vectors, pretrained=pretrained)


def held_out_rows(data: Data, view: TeacherView) -> Rows:
    """The rows that must not be trained on, in any spelling or in part."""
    pool = view.pool.rows.take(data.is_held_out[view.numbers] | view.is_probe)
    return concat([pool, *(data.split(name, variants=True) for name in ("validation", "test"))])


def _without(rows: Rows, held_out: Rows) -> Rows:
    """Less the copies of held-out rows, the windows that overlap one, and the variants of both."""
    origins = _origins(rows.table)
    is_original = (origins == rows.table["id"]).to_numpy()
    held_originals = held_out.take(_origins(held_out.table) == held_out.table["id"])
    leaks = content_keys(rows.table).isin(content_keys(held_out.table)).to_numpy(copy=True)
    leaks[is_original] |= overlapping(rows.take(is_original), held_originals)
    # A row of the first file and one of the pool may have the same id.
    family = rows.table["role"].str.removesuffix(" variant") + " " + origins
    return rows.assign(origin=origins).take(~leaks & ~family.isin(family[leaks & is_original]))


def _origins(table: pd.DataFrame) -> "pd.Series[str]":
    """The id of each row or, for a variant, of the row that it comes from."""
    return table.get("parent", table["id"]).fillna(table["id"])


def _from_pool(data: Data, numbers: Array, role: str) -> list[Rows]:
    """These pool rows, and their variants, which the same label or guess covers."""
    pool, parts = data.pool, []
    is_original = np.zeros(len(pool.parents), dtype=bool)
    is_original[pool.originals] = True
    wanted = np.isin(pool.parents, numbers)
    for name, mask in ((role, is_original), (f"{role} variant", ~is_original)):
        if len(members := np.flatnonzero(wanted & mask)):
            parents = pool.parents[members]
            labels = data.pool_labels.iloc[parents].reset_index(drop=True)
            parts.append(pool.take(members).assign(label=labels, role=name, number=parents))
    return parts


def _first_rows(data: Data, rng: np.random.Generator) -> Rows:
    rows, size = data.split("train", variants=True), len(data.split("train"))
    kept = np.isin(np.arange(len(rows)) % max(size, 1), rng.permutation(size)[:_MOST_FIRST_ROWS])
    roles = np.where(np.arange(len(rows)) < size, "training", "training variant")
    return rows.assign(role=pd.array(roles, dtype="str")).take(kept)


def _targets(table: pd.DataFrame, view: TeacherView) -> Array:
    guessed = table["label"].isna().to_numpy()
    targets = np.zeros((len(table), len(view.classes)), np.float16)
    targets[~guessed, pd.Index(view.classes).get_indexer(pd.Index(table["label"].dropna()))] = 1
    if guessed.any():
        places = np.searchsorted(view.numbers, table["number"][guessed])
        targets[guessed] = sharpened(view.probabilities, view.class_weights)[places]
    return targets


def sharpened(probabilities: Array, class_weights: Array) -> Array:
    """Guesses as targets. They are squared, as in self-training."""
    targets = np.square(probabilities, dtype=np.float32)
    targets *= np.sqrt(class_weights)
    targets /= targets.sum(axis=1, keepdims=True)
    return np.asarray(targets, np.float16)


def row_weights(rows: Rows, view: TeacherView, data: Data) -> Array:
    """How often each row is drawn. An answer counts as far as it is trusted and still holds."""
    table = rows.table
    first = table["role"].str.startswith("training").to_numpy(bool)
    answered = table["role"].str.startswith("pool").to_numpy(bool)
    variant = table["role"].str.endswith("variant").to_numpy(bool)
    trust = view.reliability.trust(table.assign(id=table["origin"]))
    weights = np.where(answered, _WEIGHT_OF_ANSWERED * trust + 1e-3, 1)
    weights *= _by_traffic(table, view, data)
    weights[variant] *= _WEIGHT_OF_VARIANTS[rows.kind] * (~variant).sum() / max(variant.sum(), 1)
    if first.any() and not first.all():
        share = np.clip(weights[first].sum() / weights.sum(), *_SHARE_OF_FIRST)
        # A pool of a few rows must not drown out the first file.
        weights[~first] *= min((1 / share - 1) * weights[first].sum() / weights[~first].sum(), 10)
        weights[first] *= view.teacher.freshness(1)
    return np.asarray(weights)


def _by_traffic(table: pd.DataFrame, view: TeacherView, data: Data) -> Array:
    """A factor for each row, from how often and how lately it occurred.

    Repeats count by their root: a frequent text is soon learnt, and must leave room for the rest.
    """
    traffic, factors = data.traffic, np.ones(len(table))
    role = table["role"].str.removesuffix(" variant")
    if (guessed := (role == "guess").to_numpy()).any():
        own = np.sqrt(view.weights[np.searchsorted(view.numbers, table["number"][guessed])])
        factors[guessed] = own / own.mean()
    if (answered := (role == "pool").to_numpy()).any():
        numbers = table["number"][answered].to_numpy(int)
        freshness = view.teacher.freshness(traffic.last_seen[numbers] / traffic.span)
        factors[answered] = freshness * np.sqrt(traffic.counts[numbers].clip(1))
    if traffic.labeled is not None:
        first = (role == "training").to_numpy()
        copies = dict(zip(traffic.labeled.table["id"], view.recent[traffic.size :], strict=True))
        factors[first] = np.sqrt(table["origin"][first].map(copies).fillna(1).clip(lower=1))
    return factors
