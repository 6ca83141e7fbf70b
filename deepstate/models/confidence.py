"""How sure an answer is, and whether to give it, as a model's `confidence.npz` describes.

A network is often sure of rows that are unlike any it has seen. So its probability is joined with
the row's familiarity: how like the row is to those that the model gives the same class.

This file needs only NumPy, since an exported model takes a copy of it along.
"""

import functools
import importlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

FILE = "confidence.npz"

Array = NDArray[Any]
# Texts, or one array for each image or series.
Rows = Sequence[Any]
Stored = Mapping[str, Array]

# Words are kept as hashes of so few bits that the file gives no text away.
_BUCKETS = 2**20
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")


class MultiLabelHead(TypedDict):
    """Of a model with a sigmoid a class: the mark between classes, and the cut of each."""

    separator: str
    cuts: list[float]


class Answers(NamedTuple):
    """For each row, the place of its label among `names`, and the model's probability of it."""

    names: list[str]
    numbers: Array
    chances: Array

    @property
    def labels(self) -> Array:
        return np.asarray(np.array(self.names, object)[self.numbers])

    @staticmethod
    def joined(parts: Iterable["Answers"]) -> "Answers":
        places: dict[str, int] = {}
        numbers, chances = [np.zeros(0, np.int64)], [np.zeros(0, np.float32)]
        for part in parts:
            own = np.array([places.setdefault(name, len(places)) for name in part.names], np.int64)
            numbers.append(own[part.numbers])
            chances.append(part.chances)
        return Answers(list(places), np.concatenate(numbers), np.concatenate(chances))


def decide(probabilities: Array, classes: Sequence[str], head: MultiLabelHead | None) -> Answers:
    """Each row's likeliest class or, with a `head`, all the classes that reach their cut."""
    if head is None:
        return Answers(list(classes), probabilities.argmax(axis=1), probabilities.max(axis=1))
    given, names = probabilities >= head["cuts"], np.array(classes, object)
    sets, numbers = np.unique(given, axis=0, return_inverse=True)
    labels = [head["separator"].join(sorted(names[line])) or "none" for line in sets]
    chances = np.where(given, probabilities, 1 - probabilities).prod(axis=1)
    return Answers(labels, numbers.ravel(), chances)


def load(folder: Path) -> Stored | None:
    """None for a model with no cut, whose confidence is its own probability."""
    if not (folder / FILE).is_file():
        return None
    with np.load(folder / FILE) as arrays:
        return dict(arrays)


def classify(
    folder: Path, rows: Any, lengths: Sequence[int] | None, probabilities: Array
) -> list[dict[str, Any]]:
    """The `label`, `confidence` and `abstain` of each row, by the export in this folder."""
    stored, classes, recipe = _export(folder)
    if stored and (mask := recipe.get("mask")):
        rows = importlib.import_module("deepstate_masking").mask_texts(rows, mask)
    own = list(rows) if lengths is None else [x[:n] for x, n in zip(rows, lengths, strict=True)]
    return predictions(stored, classes, recipe.get("multi_label"), own, probabilities)


@functools.cache
def _export(folder: Path) -> tuple[Stored | None, list[str], Any]:
    classes, recipe = (folder / name for name in ("classes.json", "preprocessing.json"))
    return load(folder), json.loads(classes.read_bytes()), json.loads(recipe.read_bytes())


def predictions(
    stored: Stored | None,
    classes: Sequence[str],
    head: MultiLabelHead | None,
    rows: Rows,
    probabilities: Array,
) -> list[dict[str, Any]]:
    answers = decide(probabilities, classes, head)
    confidence, abstain = assess(stored, rows, probabilities.argmax(axis=1), answers.chances)
    return [
        {"label": label, "confidence": value, "abstain": unsure}
        for label, value, unsure in zip(
            answers.labels.tolist(), confidence.round(6).tolist(), abstain.tolist(), strict=True
        )
    ]


def assess(
    stored: Stored | None, rows: Rows, guesses: Array, chances: Array
) -> tuple[Array, Array]:
    """Each row's confidence and whether to abstain, by its likeliest class and label's chance."""
    if stored is None or not len(rows):
        return chances.astype(float), np.zeros(len(rows), bool)
    confidence = calibrated(stored, chances, familiarity(stored, rows, guesses))
    return confidence, confidence < stored["cut"]


def calibrated(stored: Stored, chances: Array, familiar: Array) -> Array:
    """The chance that each guess is right."""
    logits = features(chances, familiar) @ stored["coefficients"]
    # Labels say nothing of rows that are stranger than nearly all traffic.
    known = np.minimum((familiar + 1e-3) / (stored["unusual"] + 1e-3), 1)
    return np.asarray(known / (1 + np.exp(-logits.clip(-30, 30))))


def features(chances: Array, familiar: Array) -> Array:
    """(rows, 3): a constant, the logit of the model's probability, and the familiarity."""
    chances = chances.astype(float).clip(1e-6, 1 - 1e-6)
    return np.column_stack([np.ones(len(chances)), np.log(chances / (1 - chances)), familiar])


def profiles(rows: Rows, guesses: Array, classes: int) -> dict[str, Array]:
    """What `familiarity` needs to know of the rows that the model has given each class."""
    if isinstance(rows[0], str):
        places, words = _words(rows)
        words, places = np.append(words, 0), np.append(places, 0)  # So that no table is empty.
        seen, rows_with = np.unique(words, return_counts=True)
        pairs, counts = np.unique(guesses[places] * _BUCKETS + words, return_counts=True)
        return {"words": seen, "shares": rows_with / len(rows), "pairs": pairs, "counts": counts}
    summaries = _summaries(rows)
    sums = np.zeros((classes, summaries.shape[1]))
    np.add.at(sums, guesses, summaries)
    means = (sums + summaries.mean(axis=0)) / (np.bincount(guesses, minlength=classes)[:, None] + 1)
    return {"means": means, "spreads": (summaries - means[guesses]).std(axis=0) + 1e-6}


def familiarity(stored: Stored, rows: Rows, guesses: Array) -> Array:
    """From 0 to 1. For a text, the share of its words that the guessed class is known to use, in
    which rare words count most. For other rows, the nearness to that class's mean."""
    if "means" in stored:
        gaps = (_summaries(rows) - stored["means"][guesses]) / stored["spreads"]
        return np.asarray(1 / (1 + np.minimum(gaps**2, 100).mean(axis=1)))
    places, words = _words(rows)
    shares = _looked_up(stored["words"], stored["shares"], words).clip(stored["shares"].min())
    counts = _looked_up(stored["pairs"], stored["counts"], guesses[places] * _BUCKETS + words)
    weights = (1 - np.log(shares)) ** 2
    known = np.bincount(places, weights * counts / (counts + 0.5), len(rows))
    return np.asarray(known / np.bincount(places, weights, len(rows)).clip(1e-9))


def _words(texts: Rows) -> tuple[Array, Array]:
    """For each distinct word of each text: the text's number, and the word's hash."""
    found = [sorted(set(_WORD.findall(text.casefold()))) for text in texts]
    hashes = [zlib.crc32(word.encode()) % _BUCKETS for words in found for word in words]
    return np.repeat(np.arange(len(found)), list(map(len, found))), np.array(hashes, np.int64)


def _looked_up(keys: Array, values: Array, wanted: Array) -> Array:
    """0 for what is not among the sorted `keys`."""
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


def _summaries(rows: Rows) -> Array:
    """The level, spread and roughness of each channel. An image's lines are its steps."""
    summaries = []
    for row in rows:
        steps = np.asarray(row, float).reshape(len(row), -1)
        changes = np.abs(np.diff(steps, axis=0, prepend=steps[:1]))
        summaries.append([steps.mean(axis=0), steps.std(axis=0), changes.mean(axis=0)])
    return np.reshape(summaries, (len(rows), -1))
