"""Store the features that the teacher will need, and that no earlier round has."""

import logging

import numpy as np

from deepstate.curation.view import viewed_rows
from deepstate.datasets.rows import Rows, concat
from deepstate.stages.features import FeatureCache
from deepstate.stages.job import Job
from deepstate.stages.loading import data_of
from deepstate.workspace.layout import RoundFolder

log = logging.getLogger(__name__)


def store_features(job: Job[RoundFolder]) -> None:
    stored, shards = FeatureCache(job.workspace, job.settings, job.where.earlier), []
    if stored.compute:
        rows = concat(viewed_rows(data_of(job), job.settings)[0])
        digests = rows.table["digest"]
        if len(rows := rows.take(~digests.duplicated() & ~digests.isin(stored.digests))):
            log.info("  %s new rows", f"{len(rows):,}")
            vectors = stored.compute(rows).astype(np.float16)
            shards.append(Rows("series", rows.table[["id", "digest"]], vectors))
    stored.write(job.where.features, shards)
