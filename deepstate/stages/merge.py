"""List the rows to train on. The manifest points at stored rows, and copies none."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate.datasets.rows import Rows
from deepstate.datasets.store import StoredRows, write_table
from deepstate.datasets.validation.checks import validate_training
from deepstate.errors import some
from deepstate.selection.options import budget_count
from deepstate.stages.classifiers import classifier_in
from deepstate.stages.job import Job
from deepstate.workspace.catalog import Catalog, fetch
from deepstate.workspace.layout import Round

log = logging.getLogger(__name__)

# So that a small batch cannot make the model forget the rest.
_LEAST_REPLAY = 2000


def merge_rows(job: Job[Round]) -> None:
    """Every label bought so far takes part, so a rejected or undone round loses none."""
    rng = job.rng()
    parts = [*_labeled_pool(job), _free_variants(job, rng)]
    parts.append(_replay(job, sum(map(len, parts)), rng))
    manifest = pd.concat(parts, ignore_index=True)
    splits = [job.split(name, variants=True).table["digest"] for name in ("validation", "test")]
    held_out = pd.concat(splits)
    # A variant can equal a held-out row by chance, as when a text loses a word.
    manifest = manifest[~manifest["digest"].isin(held_out)].reset_index(drop=True)
    job.require("training", validate_training(manifest, held_out_digests=held_out))
    write_table(job.where.manifest, manifest)
    counts = manifest["role"].value_counts(sort=False)
    log.info("  %s", ", ".join(f"{count:,} {role}" for role, count in counts.items()))


def _entries(rows: Rows, places: pd.DataFrame, role: str) -> pd.DataFrame:
    table = rows.table
    origin = table["parent"] if "parent" in table else table["id"]
    return table[["id", "digest", "label"]].assign(origin=origin, role=role).join(places)


def _labeled_pool(job: Job[Round]) -> list[pd.DataFrame]:
    """Labeled pool rows, and their variants, which the same label covers."""
    catalog = Catalog(job.where)
    bought = pd.read_parquet(job.where.labels).set_index("id")["label"]
    labels = catalog.ids.map(bought)
    if gone := sorted(set(bought.index) - set(catalog.ids[labels.notna()])):
        log.warning(
            "%d labeled rows of a withdrawn batch have left the pool: %s. Their labels are kept, "
            "and train once a pool file has these rows again.",
            len(gone),
            some(gone),
        )
    known = labels.notna().to_numpy()[catalog.parents]
    is_original = np.zeros(len(known), dtype=bool)
    is_original[catalog.originals] = True
    parts = []
    for role, mask in (("pool", is_original), ("pool variant", ~is_original)):
        if len(members := np.flatnonzero(known & mask)):
            places = catalog.locate(members)
            own = labels.iloc[catalog.parents[members]].astype("str").to_numpy()
            parts.append(_entries(fetch(job.root, places).assign(label=own), places, role))
    return parts


def _from_base(job: Job[Round], folder: Path, rows: np.ndarray, role: str) -> pd.DataFrame:
    rows = np.sort(rows)
    places = pd.DataFrame({"folder": job.workspace.relative(folder), "shard": 0, "row": rows})
    return _entries(StoredRows(folder).load().take(rows), places, role)


def _free_variants(job: Job[Round], rng: np.random.Generator) -> pd.DataFrame:
    """Variants of training rows, drawn with odds that follow how wrong the model is on each.

    Drawing, where the worst could be taken, keeps mislabeled rows from filling the budget.
    """
    folder = job.base.variants / "train"
    variants = StoredRows(folder).load()
    chosen = np.empty(0, np.intp)
    if count := budget_count(job.settings.select.free_budget, len(variants)):
        classifier = classifier_in(job.where.parent_model)
        probabilities = classifier.predict(variants, device=job.settings.device)
        odds = 1.001 - probabilities[np.arange(len(variants)), classifier.numbers(variants)]
        chosen = np.argsort(rng.exponential(size=len(odds)) / odds, kind="stable")[:count]
    return _from_base(job, folder, chosen, "training variant")


def _replay(job: Job[Round], new: int, rng: np.random.Generator) -> pd.DataFrame:
    folder, options = job.base.splits / "train", job.settings.train
    rows = rng.permutation(len(StoredRows(folder)))
    if options.mode == "fine_tune" and new:
        rows = rows[: max(round(options.replay * new), _LEAST_REPLAY) if options.replay else 0]
    return _from_base(job, folder, rows, "training")
