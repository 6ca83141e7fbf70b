"""The teacher's features, cached from round to round."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate._files import read_json, write_json
from deepstate.curation.features.space import (
    Array,
    Features,
    Featurizer,
    features_of,
    featurizer,
    reference_rows,
)
from deepstate.datasets.rows import Rows
from deepstate.datasets.store import StoredRows, write_rows
from deepstate.stages.shards import fingerprint
from deepstate.workspace.encoders import stored_encoder
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.settings import Settings
from deepstate.workspace.stamps import json_hash

_RECIPE = "recipe.json"
# Raise it when a featurizer changes, so that what it made before is not mixed in.
_VERSION = 1


def features_in(workspace: WorkspaceFolder, rows: Rows) -> Features:
    """The teacher's features of these rows, from the cache as far as it has them."""
    settings = workspace.settings
    with workspace.entered():
        return features_of(rows, FeatureCache(workspace, settings, workspace.rounds()).vectors())


class FeatureCache:
    """The features that these rounds have stored, as far as they were made as they are today."""

    def __init__(
        self, workspace: WorkspaceFolder, settings: Settings, rounds: list[RoundFolder]
    ) -> None:
        base, teacher = workspace.base, settings.teacher
        folder = base.reference if settings.labeled.path is None else base.splits / "train"
        reference = reference_rows(StoredRows(folder).load())
        encoder = stored_encoder(workspace.root, teacher) if reference.kind == "text" else None
        self.compute = featurizer(
            reference, settings.seed, encoder=encoder, function=teacher.features
        )
        shaped_by: list[object] = [
            teacher.features,
            fingerprint([], [teacher.features]),
            encoder and encoder.name,
        ]
        if reference.values is not None:
            shaped_by += [settings.seed, hashlib.sha256(reference.values.tobytes()).hexdigest()]
        self.recipe = {"version": _VERSION, "hash": json_hash(shaped_by)}
        self._shards = [
            shard
            for folder in (round_.features for round_ in rounds)
            if (folder / _RECIPE).is_file() and read_json(folder / _RECIPE) == self.recipe
            for shard in StoredRows(folder)
        ]

    @property
    def digests(self) -> list[str]:
        return [digest for shard in self._shards for digest in shard.table["digest"].tolist()]

    def write(self, folder: Path, shards: list[Rows]) -> None:
        write_rows(folder, "features", shards)
        write_json(folder / _RECIPE, self.recipe)

    def vectors(self) -> Featurizer | None:
        return self.compute and partial(self._look_up, self.compute)

    def _look_up(self, compute: Featurizer, rows: Rows) -> Array:
        missing, found = np.ones(len(rows), bool), []
        for shard in self._shards:
            assert shard.values is not None
            places = pd.Index(shard.table["digest"]).get_indexer(pd.Index(rows.table["digest"]))
            here = np.flatnonzero(missing & (places >= 0))
            found.append((here, shard.values[places[here]]))
            missing[here] = False
        if missing.any():
            found.append((np.flatnonzero(missing), compute(rows.take(missing)).astype(np.float16)))
        order, vectors = map(np.concatenate, zip(*found, strict=True))
        return vectors[np.argsort(order)]
