"""A scenario's rows, features and first model. What takes long is kept in the scenario's folder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate.curation.features.space import features_of, featurizer, reference_rows
from deepstate.curation.measure import UNKNOWN, Guesses, risks
from deepstate.curation.teacher import fit_teacher
from deepstate.datasets.options import DataOptions, SplitOptions
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import concat
from deepstate.datasets.schema import describe
from deepstate.datasets.splits import assign_splits

MOST_TAUGHT = 3000


@dataclass
class Scenario:
    """`folder` has scenario.json, the files that it names, and truth.csv with the pool's labels.

    Rows are numbered through the labeled file, the pool and the future file, in that order.
    """

    folder: Path
    encoder: Path | None
    seed: int

    def __post_init__(self):
        self.plan = json.loads((self.folder / "scenario.json").read_text())
        self.name, self.given = self.folder.name, self._read("labeled", None)
        pool, future = (self._read(part, describe(self.given)) for part in ("pool", "future"))
        truth = pd.read_csv(self.folder / "truth.csv", dtype=str).set_index("id")["label"]
        self.rows = concat([self.given, pool.assign(label=pool.table["id"].map(truth)), future])
        self.classes, self.labels = np.unique(
            self.rows.table["label"].to_numpy(str), return_inverse=True
        )
        ends = np.cumsum([len(self.given), len(pool)])
        self.labeled, self.pool, self.future = np.split(np.arange(len(self.rows)), ends)

    def _read(self, part, like):
        path = self.folder / self.plan[part]
        chunks = read_rows(path, DataOptions(), labeled=part != "pool", like=like)
        return concat([chunk.rows for chunk in chunks])

    @cached_property
    def features(self):
        path = self.folder / "vectors.npy"
        if not path.exists():
            vectors = featurizer(reference_rows(self.given), self.seed, encoder=self.encoder)
            if vectors is None:
                return features_of(self.rows, None)
            np.save(path, vectors(self.rows))
        return features_of(self.rows, lambda _: np.load(path))

    @cached_property
    def _first(self):
        if not (path := self.folder / "model.npz").exists():
            from deepstate.models.opening import train_first
            from deepstate.models.options import ModelOptions

            split = np.asarray(assign_splits(self.given.table, SplitOptions(), self.seed), str)
            parts = (self.given.take(split == name) for name in ("train", "validation"))
            model = train_first(*parts, describe(self.given), ModelOptions(), self.seed, "cpu")
            np.savez(path, p=model.predict(self.rows), classes=model.classes, split=split)
        return dict(np.load(path))

    @cached_property
    def model(self):
        """(rows, classes): the first model's probabilities."""
        probabilities = np.zeros((len(self.rows), len(self.classes)))
        probabilities[:, np.searchsorted(self.classes, self._first["classes"])] = self._first["p"]
        return probabilities

    @property
    def train(self):
        return np.flatnonzero(self._first["split"] == "train")[:MOST_TAUGHT]

    @property
    def validation(self):
        return np.flatnonzero(self._first["split"] == "validation")

    def teacher(self, rows):
        labels, traffic = self.labels[rows], rows >= len(self.labeled)
        return fit_teacher(self.features.take(rows), labels, len(self.classes), traffic)

    def guesses(self, model, teacher, labels, pool):
        """As a round makes them. All three arrays are for the validation rows, then `pool`."""
        own, lines, checked = model.argmax(axis=1), np.arange(len(model)), len(model) - len(pool)
        known = np.where(lines < checked, labels, UNKNOWN)
        risk = risks(own, model[lines, own], teacher[lines, own], known).risk
        return Guesses(own[checked:], risk[checked:])


def unsure(probabilities, count, rng):
    """`count` rows at random among the four times as many with the lowest margins."""
    ranked = np.sort(probabilities, axis=1)
    return rng.choice(np.argsort(ranked[:, -1] - ranked[:, -2])[: 4 * count], count, replace=False)
