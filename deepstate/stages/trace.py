"""Trace the current model on every candidate that is not retired, and on the validation rows."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate._files import read_json, write_json
from deepstate._plugins import importable
from deepstate.models.errors import UntraceableError
from deepstate.models.model import rows_at_once
from deepstate.stages.classifiers import classifier_in, model_key
from deepstate.stages.job import Job
from deepstate.stages.shards import fingerprint, publish
from deepstate.workspace import tracefiles
from deepstate.workspace.catalog import Catalog, fetch
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.tracefiles import VALIDATION, has_traces, write_traces

log = logging.getLogger(__name__)


def trace_pool(job: Job[RoundFolder]) -> None:
    round_, device, catalog = job.where, job.settings.device, Catalog(job.where)
    model = round_.picking_model
    key = model_key(model)
    classifier, validation = job.model(model), job.split("validation", variants=True)
    names = job.curated.renames(model)
    # With no labels yet, a pool row shows whether the model can be traced.
    tried = validation if len(validation) else catalog.take(np.arange(1))
    try:
        held_out, traced = classifier.trace(tried, device=device), True
    except UntraceableError as error:
        log.warning("%s", error)
        held_out, traced = classifier.single_step_traces(tried, device=device), False

    shard_rows = rows_at_once(classifier.classes, job.settings.pool.shard_rows)
    inputs = fingerprint([round_.pool, round_.variants])
    live, max_age = catalog.traced, job.settings.pool.max_age
    scratch = job.scratch("trace", [key, names, inputs, device, shard_rows, max_age, round_.number])
    groups = [catalog.locate(live[n : n + shard_rows]) for n in range(0, len(live), shard_rows)]
    shard_of = partial(_trace_shard, job.root, model, key, names, device, traced)
    folders = {scratch / f"{number:05d}": group for number, group in enumerate(groups)}
    job.run_shards(
        [partial(shard_of, *item) for item in folders.items() if not has_traces(item[0])]
    )
    write_traces(round_.traces / VALIDATION, held_out)
    about = {
        "format": tracefiles.FORMAT,
        "shards": len(groups),
        "classes": classifier.classes,
        "traced": traced,
        **({"multi_label": classifier.multi_label} if classifier.multi_label else {}),
        "devices": sorted({held_out.device, *(read_json(f / "device.json") for f in folders)}),
    }
    write_json(round_.traces / tracefiles.INDEX, about)
    publish(scratch, round_.candidate_traces)
    log.info("  %s candidates, on %s", f"{len(live):,}", held_out.device)


def _trace_shard(
    root: Path,
    model: Path,
    key: tuple[str, ...],
    names: dict[str, str],
    device: str,
    traced: bool,
    folder: Path,
    places: pd.DataFrame,
) -> None:
    with importable(root):
        classifier = classifier_in(model, key)
        if names.keys() & classifier.classes:
            classifier = classifier.renamed(names)
        trace = classifier.trace if traced else classifier.single_step_traces
        write_traces(folder, trace(fetch(root, places), device=device))
