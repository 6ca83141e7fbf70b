"""Make the variants of each split, and of the pool."""

from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import pandas as pd

from deepstate._plugins import importable
from deepstate.augment.language_models import placed_on
from deepstate.augment.options import AugmentOptions
from deepstate.augment.variants import augment, for_held_out
from deepstate.datasets.schema import Schema
from deepstate.datasets.store import StoredRows, write_index, write_rows, write_shard
from deepstate.datasets.validation.checks import validate_augmented
from deepstate.stages.job import Job
from deepstate.stages.shards import fingerprint, publish
from deepstate.workspace.catalog import Part, read_parts, write_parts
from deepstate.workspace.layout import SPLITS, Base, RoundFolder
from deepstate.workspace.stamps import json_hash


def augment_splits(job: Job[Base]) -> None:
    schema, parents = job.schema(), []
    for name in SPLITS:
        rows, options = job.split(name), job.settings.augment
        options = options if name == "train" else for_held_out(options, len(rows))
        with placed_on(job.settings.device):
            variants = augment(rows, options, seed=job.settings.seed, schema=schema)
        write_rows(job.where.variants / name, rows.kind, [variants])
        parents += rows.table["id"].tolist()
    shards = chain.from_iterable(StoredRows(job.where.variants / name) for name in SPLITS)
    job.require("augmented", validate_augmented(shards, schema, parents))


def augment_pool(job: Job[RoundFolder]) -> None:
    """Variants that an earlier round made in the same way are listed, and not made again."""
    round_, options, schema = job.where, job.settings.augment, job.schema()
    name = job.workspace.relative
    recipe = json_hash(
        [options.model_dump(), job.settings.seed, fingerprint([], [options.function])]
    )
    parts = read_parts(round_.previous)
    if sizes := StoredRows(round_.pool).sizes:
        parts.append(Part(round_.number, name(round_.pool), sizes, "", 0, ""))
    due = [part for part in parts if part.recipe != recipe]
    scratch = job.scratch("augment", [recipe, round_.number, fingerprint([round_.pool])])

    work = []
    for part in due:
        folder = scratch / f"{part.round:04d}"
        write_index(folder, schema.kind, [size * options.variants for size in part.sizes])
        shard_of = partial(_augment_shard, job.root, part.pool, folder, options, job.settings.seed)
        missing = (n for n in range(len(part.sizes)) if not (folder / f"{n:05d}.parquet").exists())
        work += [partial(shard_of, job.settings.device, schema, shard) for shard in missing]
        parts[parts.index(part)] = replace(
            part,
            variants=name(round_.variants / folder.name),
            variants_per_row=options.variants,
            recipe=recipe,
        )
    job.run_shards(work)
    write_parts(scratch, parts)
    publish(scratch, round_.variants)

    shards = chain.from_iterable(StoredRows(round_.variants / f"{p.round:04d}") for p in due)
    ids = [StoredRows(job.root / part.pool).table(["id"])["id"] for part in due]
    job.require("augmented", validate_augmented(shards, schema, pd.concat(ids) if ids else []))


def _augment_shard(
    root: Path,
    pool: str,
    folder: Path,
    options: AugmentOptions,
    seed: int,
    device: str,
    schema: Schema,
    shard: int,
) -> None:
    with importable(root), placed_on(device):
        rows = StoredRows(root / pool).shard(shard)
        write_shard(folder, shard, augment(rows, options, seed=seed, schema=schema))
