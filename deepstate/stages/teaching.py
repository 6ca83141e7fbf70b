"""A round's files as the loop's `Data`, and the teacher's features, cached from round to round."""

import hashlib
import logging
from functools import cache, partial

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached

from deepstate._files import read_json, write_json
from deepstate.curation.data import Data
from deepstate.curation.features.space import (
    Array,
    Features,
    Featurizer,
    features_of,
    featurizer,
    reference_rows,
)
from deepstate.curation.study import Study, studied_rows, study
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.store import StoredRows, write_rows
from deepstate.stages.classifiers import model_key
from deepstate.stages.job import Job
from deepstate.stages.shards import fingerprint
from deepstate.workspace.catalog import Catalog, held_out_rows
from deepstate.workspace.encoders import stored_encoder
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round
from deepstate.workspace.records import Position
from deepstate.workspace.settings import Settings
from deepstate.workspace.stamps import json_hash

log = logging.getLogger(__name__)

_RECIPE = "recipe.json"
# Raise it when a featurizer changes, so that what it made before is not mixed in.
_VERSION = 1


def data_of(job: Job[Round]) -> Data:
    """What the stage may see: before the handoff, nothing of the round's own batch."""
    round_, known = job.where, job.curated.known
    last = round_.number if job.position == round_.cutoff else round_.number - 1
    rounds = [Round(job.root, number) for number in range(1, round_.number + 1)]
    held = held_out_rows(rounds[:last])
    return Data(
        job.split,
        Catalog(round_),
        job.curated.classes,
        known.labels,
        {row: weight for row, weight in held.items() if row not in known.erased},
        # A row that arrived labeled trains as an added row, so it is neither guessed nor probed.
        known.erased | known.covered.keys(),
        cache(lambda: _FeatureCache(job.workspace, job.settings, rounds).vectors()),
    )


def _study_key(job: Job[Round]) -> str:
    round_, teacher = job.where, job.settings.teacher
    model = round_.parent_model if job.position == round_.cutoff else round_.picking_model
    folders = [
        round_.pool,
        job.base.splits,
        *([round_.selection] * (job.position == round_.cutoff)),
    ]
    files = fingerprint(folders, [teacher.features, teacher.function])
    at = str(job.position), Position.read(job.position or round_.opening).to_json()
    return json_hash([at, job.settings.model_dump(mode="json"), model_key(model), files])


@cached(LRUCache(1), _study_key)
def study_of(job: Job[Round]) -> Study:
    """The teacher beside the model that picks or, after the handoff, that is retrained."""
    folder = job.where.parent_model if job.position == job.where.cutoff else job.where.picking_model
    return study(job.model(folder), data_of(job), job.settings)


def features_in(workspace: WorkspaceFolder, rows: Rows) -> Features:
    """The teacher's features of these rows, from the cache as far as it has them."""
    settings = workspace.settings
    with workspace.entered():
        return features_of(rows, _FeatureCache(workspace, settings, workspace.rounds()).vectors())


def store_features(job: Job[Round]) -> None:
    """Store the features that the teacher will need, and that no earlier round has."""
    data, folder = data_of(job), job.where.features
    earlier = [Round(job.root, number) for number in range(1, job.where.number)]
    stored, shards = _FeatureCache(job.workspace, job.settings, earlier), []
    if stored.compute:
        labeled, validation, numbers = studied_rows(data, job.settings)
        rows = concat([labeled, validation, data.rows(numbers)])
        digests = rows.table["digest"]
        if len(rows := rows.take(~digests.duplicated() & ~digests.isin(stored.digests))):
            log.info("  %s new rows", f"{len(rows):,}")
            vectors = stored.compute(rows).astype(np.float16)
            shards.append(Rows("series", rows.table[["id", "digest"]], vectors))
    write_rows(folder, "features", shards)
    write_json(folder / _RECIPE, stored.recipe)


class _FeatureCache:
    """The features that these rounds have stored, as far as they were made as they are today."""

    def __init__(self, workspace: WorkspaceFolder, settings: Settings, rounds: list[Round]) -> None:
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
