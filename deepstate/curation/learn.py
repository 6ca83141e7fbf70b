"""`learn`: a candidate, from the model, every label so far and the teacher's guesses."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.data import Data
from deepstate.curation.options import LoopSettings
from deepstate.curation.study import Study
from deepstate.datasets.rows import Rows, concat
from deepstate.errors import some
from deepstate.models.checks import class_numbers
from deepstate.models.protocol import Model
from deepstate.models.training import History, TrainingSet
from deepstate.selection.options import budget_count

log = logging.getLogger(__name__)

Array = NDArray[Any]

# So that a small batch cannot make the model forget the rest.
_LEAST_REPLAY = 2000
# In a teacher's lesson: the most rows of the first file, and the bounds of their share of the odds.
_MOST_FIRST_ROWS, _SHARE_OF_FIRST = 40_000, (0.15, 0.4)
# Odds, where a guessed row has 1. A row's variants share theirs.
_ODDS_OF_BOUGHT = 4.0
_ODDS_OF_VARIANTS = {"text": 0.3, "series": 0.5, "image": 1.0}


def learn(
    model: Model, data: Data, settings: LoopSettings, *, seed: int, study: Study | None = None
) -> tuple[Model, History]:
    """Train a copy of `model`. Raises `Diverged` if its loss is not finite."""
    lesson = prepare_lesson(model, data, settings, seed=seed, study=study)
    return model.trained(lesson, settings.train, seed=seed, device=settings.device)


def is_taught(settings: LoopSettings) -> bool:
    """A user's own training function takes class numbers, and so is given people's labels alone."""
    return settings.teacher.enabled and not settings.train.function


def prepare_lesson(
    model: Model, data: Data, settings: LoopSettings, *, seed: int, study: Study | None = None
) -> TrainingSet:
    """Every label bought so far takes part, so a rejected or undone round loses none.

    Each row gets a `role`. With a `study`, the pool takes part too, under the teacher's guesses.
    """
    if gone := sorted(set(data.labels).difference(data.pool.ids[data.answers.notna()])):
        log.warning(
            "%d labeled rows of a withdrawn batch have left the pool: %s. Their labels are kept, "
            "and train once a pool file has these rows again.",
            len(gone),
            some(gone),
        )
    rng, parts = np.random.default_rng(seed), _from_pool(data, data.bought, "pool")
    if study is None:
        parts.append(_hard_variants(model, data, settings, rng))
        parts.append(_replayed(data, settings, sum(map(len, parts)), rng))
    else:
        guessed = study.rows[~data.is_held[study.rows] & ~study.is_probe]
        parts += [*_from_pool(data, guessed, "guess"), *_first_rows(data, rng)]
    rows = concat(parts)
    # A variant can equal a held-out row by chance, as when a text loses a word.
    rows = rows.take(~rows.table["digest"].isin(held_out_digests(data, study)))
    # A class joins the head with its first label, and not before.
    taught = set(rows.table["label"].dropna())
    classes = model.classes + [c for c in data.classes if c in taught and c not in model.classes]
    if study is None:
        return labels_alone(rows, classes, data.split("validation", variants=True))
    return _with_guesses(rows, study, settings)


def held_out_digests(data: Data, study: Study | None = None) -> "pd.Series[str]":
    """The content that must not be trained on."""
    held = np.flatnonzero(data.is_held)
    kept = [data.rows(held if study is None else np.union1d(held, study.rows[study.is_probe]))]
    kept += (data.split(name, variants=True) for name in ("validation", "test"))
    return pd.concat([rows.table[["digest"]] for rows in kept])["digest"]


def labels_alone(rows: Rows, classes: list[str], validation: Rows) -> TrainingSet:
    targets = np.eye(len(classes), dtype=np.float32)[class_numbers(classes, rows)]
    return TrainingSet(rows, classes, targets, np.ones(len(rows), np.float32), validation)


def taught_lesson(
    rows: Rows, classes: list[str], targets: Array, odds: Array, settings: LoopSettings
) -> TrainingSet:
    # A round stores the targets at half precision, which must change nothing.
    targets = targets.astype(np.float16).astype(np.float32)
    max_vocabulary = settings.model.vocabulary_size
    return TrainingSet(
        rows, classes, targets, odds.astype(np.float32), rows.take([]), max_vocabulary
    )


def _from_pool(data: Data, numbers: Array, role: str) -> list[Rows]:
    """These pool rows, and their variants, which the same label or guess covers."""
    pool, parts = data.pool, []
    is_original = np.zeros(len(pool.parents), dtype=bool)
    is_original[pool.originals] = True
    wanted = np.isin(pool.parents, numbers)
    for name, mask in ((role, is_original), (f"{role} variant", ~is_original)):
        if len(members := np.flatnonzero(wanted & mask)):
            parents = pool.parents[members]
            labels = data.answers.iloc[parents].reset_index(drop=True)
            parts.append(pool.take(members).assign(label=labels, role=name, number=parents))
    return parts


def _hard_variants(
    model: Model, data: Data, settings: LoopSettings, rng: np.random.Generator
) -> Rows:
    """Variants of training rows, drawn with odds that follow how wrong the model is on each.

    Drawing, where the worst could be taken, keeps mislabeled rows from filling the budget.
    """
    rows = data.split("train", variants=True)
    variants = rows.take(np.arange(len(data.split("train")), len(rows)))
    chosen = np.empty(0, np.intp)
    if count := budget_count(settings.select.free_budget, len(variants)):
        numbers = pd.Index(model.classes).get_indexer(pd.Index(variants.table["label"]))
        probabilities = model.predict(variants, device=settings.device)
        odds = 1.001 - probabilities[np.arange(len(variants)), numbers] * (numbers >= 0)
        chosen = np.argsort(rng.exponential(size=len(odds)) / odds, kind="stable")[:count]
    return variants.take(np.sort(chosen)).assign(role="training variant")


def _replayed(data: Data, settings: LoopSettings, new: int, rng: np.random.Generator) -> Rows:
    options, train = settings.train, data.split("train")
    rows = rng.permutation(len(train))
    if options.mode == "fine_tune" and new:
        rows = rows[: max(round(options.replay * new), _LEAST_REPLAY) if options.replay else 0]
    return train.take(np.sort(rows)).assign(role="training")


def _first_rows(data: Data, rng: np.random.Generator) -> list[Rows]:
    rows, size = data.split("train", variants=True), len(data.split("train"))
    kept = np.isin(np.arange(len(rows)) % max(size, 1), rng.permutation(size)[:_MOST_FIRST_ROWS])
    roles = np.where(np.arange(len(rows)) < size, "training", "training variant")
    return [rows.assign(role=pd.array(roles, dtype="str")).take(kept)]


def _with_guesses(rows: Rows, study: Study, settings: LoopSettings) -> TrainingSet:
    table, count = rows.table, len(study.classes)
    guessed = table["label"].isna().to_numpy()
    targets = np.zeros((len(rows), count))
    targets[~guessed, pd.Index(study.classes).get_indexer(pd.Index(table["label"].dropna()))] = 1
    if guessed.any():
        places = np.searchsorted(study.rows, table["number"][guessed])
        # Squaring sharpens them, as in self-training.
        targets[guessed] = np.square(study.probabilities[places]) * np.sqrt(study.emphasis)
    targets /= targets.sum(axis=1, keepdims=True)

    role = table["role"]
    first, variant = role.str.startswith("training").to_numpy(), role.str.endswith("variant")
    odds = np.where(guessed | first, 1, _ODDS_OF_BOUGHT)
    odds[variant] *= _ODDS_OF_VARIANTS[rows.kind] * (~variant).sum() / max(variant.sum(), 1)
    if first.any() and guessed.any():
        share = np.clip(odds[first].sum() / odds.sum(), *_SHARE_OF_FIRST)
        # A pool of a few rows must not drown out the first file.
        odds[~first] *= min((1 / share - 1) * odds[first].sum() / odds[~first].sum(), 10)
    odds *= targets @ np.sqrt(study.emphasis)
    guesses = pd.Series(np.array(study.classes)[targets.argmax(axis=1)], dtype="str").where(guessed)
    rows = replace(rows, table=table.assign(guess=guesses))
    return taught_lesson(rows, study.classes, targets, odds, settings)
