"""Pick the batch, in an order in which labelers cannot tell why each row is there."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import atomic
from deepstate.curation.pick import Batch, drawn
from deepstate.datasets.store import write_rows, write_table
from deepstate.datasets.validation.checks import validate_selection
from deepstate.selection.options import budget_count
from deepstate.selection.request import Candidates
from deepstate.stages.job import Job
from deepstate.stages.loading import load_round, position_of, stored_traces, trained
from deepstate.stages.measure import measuring_batch, record_picker
from deepstate.workspace.catalog import Catalog
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Strategy
from deepstate.workspace.tracefiles import StoredTraces, write_traces
from deepstate.workspace.traffic.measurement import INCLUSION

log = logging.getLogger(__name__)


def select_batch(job: Job[RoundFolder]) -> None:
    round_, options, catalog = job.where, job.settings.select, Catalog(job.where)
    asked = job.curated.known.asked
    is_asked = catalog.ids.isin(asked).to_numpy()
    free = ~is_asked & (catalog.traffic().counts > 0)
    left, batch, traces = int(free.sum()), _batch(job, catalog, free), StoredTraces(round_)
    answers = traces.outputs()
    guesses = answers._replace(numbers=catalog.spread(answers.numbers)).labels
    picks = _described(batch.picks, catalog, guesses)
    budget = len(picks) if round_.request else budget_count(options.budget, left)
    asked -= {*picks["id"][picks["purpose"] == "second opinion"]}
    report = validate_selection(picks, budget=budget, pool_ids=catalog.ids, asked_ids=asked)
    job.require("selection", report)
    write_table(round_.picks, picks)
    if batch.inclusion is not None:
        with atomic(round_.selection / INCLUSION) as temporary, temporary.open("wb") as stream:
            np.save(stream, batch.inclusion.astype(np.float32), allow_pickle=False)

    picked = picks["candidate"].to_numpy()
    shown = job.rng().permutation(catalog.originals[catalog.parents[picked]])
    rows = [catalog.fetch(shown).assign(guess=guesses[shown])] if budget else []
    write_rows(round_.batch, job.schema().kind, rows)
    Strategy(
        requested=options.strategy,
        strategy=batch.strategy,
        explanation=batch.explanation,
        rows=len(picks),
        sampled=int(picks["sampled"].sum()),
        free_rows=left,
        pool_rows=left + int(is_asked.sum()),
    ).write(round_.strategy)
    log.info("  %s of %s rows. %s", f"{len(picks):,}", f"{left:,}", batch.explanation)
    if budget:
        places = np.searchsorted(catalog.traced, picked)
        write_traces(round_.pick_traces, Candidates(traces).take(places))
        record_picker(job)


def _batch(job: Job[RoundFolder], catalog: Catalog, free: NDArray[np.bool_]) -> Batch:
    request = job.where.request
    if request.ids is not None:
        rows = catalog.originals[free & catalog.ids.isin(request.ids).to_numpy()]
        why = "The batch holds the rows that were asked for."
        return Batch(drawn(rows, "request"), "request", why)
    if request.measure is not None:
        return measuring_batch(job, free, min(request.measure, int(free.sum())))
    known, waiting = job.curated.known, position_of(job).waiting
    return load_round(job).pick(
        stored_traces(job.where),
        free,
        waiting=None if waiting is None else trained(job, waiting),
        asked_again=list(filter(known.awaits_second_opinion, known.asked_again)),
    )


def _described(picks: pd.DataFrame, catalog: Catalog, guesses: NDArray[Any]) -> pd.DataFrame:
    """With each row's `id` and `guess`, and the id of the `variant` that earned its place."""
    picked = picks["candidate"].to_numpy()
    parents, is_random = catalog.parents[picked], picks["purpose"] == "random"
    ids = catalog.ids.iloc[parents].reset_index(drop=True)
    variants = catalog.fetch(picked).table["id"] if len(picked) else ids
    return picks.assign(
        id=ids,
        variant=variants.where(picked != catalog.originals[parents], ""),
        guess=guesses[picked],
        sampled=is_random,
        held=is_random,
    ).astype(dict.fromkeys(("id", "reason", "purpose", "variant", "guess"), "str"))
