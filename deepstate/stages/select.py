"""Pick the batch: the strategy's rows, and a random sample that labelers cannot tell from them."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.pick import Batch, pick, takes_advice, with_sample
from deepstate.datasets.store import write_rows, write_table
from deepstate.datasets.validation.checks import validate_selection
from deepstate.selection.choose import Candidates, Selection
from deepstate.selection.options import budget_count
from deepstate.stages.choosing import Chooser
from deepstate.stages.job import Job
from deepstate.stages.measure import draw_measuring_sample, record_picker
from deepstate.stages.teaching import study_of
from deepstate.workspace.catalog import Catalog, fetch
from deepstate.workspace.layout import Round
from deepstate.workspace.records import Strategy
from deepstate.workspace.tracefiles import write_traces

log = logging.getLogger(__name__)


def select_batch(job: Job[Round]) -> None:
    round_, options = job.where, job.settings.select
    catalog, chooser, asked = Catalog(round_), Chooser(job), job.curated.known.asked
    free = ~catalog.ids.isin(asked).to_numpy()
    left, candidates = int(free.sum()), chooser.pool(catalog, free)
    batch = _batch(job, catalog, chooser, candidates, free)
    chosen, picked = batch.selection, batch.selection.indices
    budget = len(picked) if round_.request else budget_count(options.budget, left)
    parents = catalog.originals[catalog.parents[picked]]
    guesses = np.array(chooser.traces.classes)[chooser.traces.outputs()[0]]
    picks = pd.DataFrame(
        {
            "id": catalog.ids.iloc[catalog.parents[picked]].to_numpy(),
            "score": chosen.scores,
            "reason": chosen.reasons,
            "sampled": batch.sampled,
            "candidate": picked,
            "variant": _variant_ids(catalog, picked, parents),
            "guess": guesses[picked],
            "inclusion": batch.inclusion,
            "held": batch.sampled & (round_.measures or job.settings.gate.evidence == "traffic"),
        }
    ).astype({"id": "str", "reason": "str", "variant": "str", "guess": "str"})
    report = validate_selection(picks, budget=budget, pool_ids=catalog.ids, asked_ids=asked)
    job.require("selection", report)
    write_table(round_.picks, picks)
    if budget:
        write_traces(round_.pick_traces, candidates.take(picked))

    shown = parents[batch.order]
    rows = [fetch(job.root, catalog.locate(shown)).assign(guess=guesses[shown])] if budget else []
    write_rows(round_.batch, job.schema().kind, rows)
    Strategy(
        requested=options.strategy,
        strategy=chosen.strategy,
        explanation=chosen.explanation,
        rows=len(picks),
        sampled=int(batch.sampled.sum()),
        free_rows=left,
        pool_rows=len(catalog.ids),
    ).write(round_.strategy)
    log.info("  %s of %s rows. %s", f"{len(picks):,}", f"{left:,}", chosen.explanation)
    if budget:
        record_picker(job)


def _batch(
    job: Job[Round], catalog: Catalog, chooser: Chooser, candidates: Candidates, free: NDArray[Any]
) -> Batch:
    request, options = job.where.request, job.settings.select
    nothing = np.empty(0, np.int64)
    if request.ids is not None:
        rows = catalog.originals[free & catalog.ids.isin(request.ids).to_numpy()]
        why = "The batch holds the rows that were asked for."
        chosen = Selection(rows, np.zeros(len(rows)), ["asked for"] * len(rows), "request", why)
        return with_sample(chosen, nothing, np.empty(0), job.rng())
    if request.measure is not None:
        rows, inclusion = draw_measuring_sample(job, free, min(request.measure, int(free.sum())))
        why = "The batch is drawn to measure the model."
        chosen = Selection(nothing, np.empty(0), [], "measure", why)
        return with_sample(chosen, catalog.originals[rows], inclusion, job.rng())
    advised = job.settings.teacher.enabled and takes_advice(options) and free.any()
    return pick(
        candidates,
        catalog,
        free,
        options,
        seed=job.seed,
        labeled=chooser.labeled,
        study=study_of(job) if advised else None,
        classes=chooser.traces.classes,
        traced=chooser.traces.traced,
    )


def _variant_ids(catalog: Catalog, picked: NDArray[Any], parents: NDArray[Any]) -> list[str]:
    """For each pick, the id of the variant that earned it; empty if the row itself did."""
    if not len(picked):
        return []
    ids = fetch(catalog.root, catalog.locate(picked)).table["id"]
    return list(ids.where(picked != parents, ""))
