"""Pick the batch: the strategy's rows, and a random sample that labelers cannot tell from them."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import read_json, write_json
from deepstate.datasets.store import write_rows, write_table
from deepstate.datasets.validation.checks import validate_selection
from deepstate.labeling.resolve import resolve
from deepstate.selection.options import budget_count
from deepstate.stages.choosing import Chooser
from deepstate.stages.job import Job
from deepstate.workspace.catalog import Catalog, fetch
from deepstate.workspace.layout import Round
from deepstate.workspace.tracefiles import write_traces

log = logging.getLogger(__name__)

_SAMPLED = "drawn at random, to estimate the error in the field"


def select_batch(job: Job[Round]) -> None:
    round_, options, rng = job.where, job.settings.select, job.rng()
    catalog, chooser = Catalog(round_), Chooser(job)
    entries = job.workspace.ledger.entries(read_json(round_.opening)["entries"])
    asked = resolve(entries, job.settings.labeling).asked
    free = ~catalog.ids.isin(asked).to_numpy()
    left = int(free.sum())
    budget = budget_count(options.budget, left)

    # Drawn first, from all free rows, or it would lack the hard ones.
    sample = rng.choice(np.flatnonzero(free), round(options.random_share * budget), replace=False)
    free[sample] = False
    candidates = chooser.pool(catalog, free)
    chosen = chooser.choose(candidates, budget - len(sample), options.strategy, chooser.labeled)

    picked = np.concatenate([chosen.indices, catalog.originals[sample]])
    parents = catalog.originals[catalog.parents[picked]]
    guesses = np.array(chooser.traces.classes)[chooser.traces.outputs()[0]]
    picks = pd.DataFrame(
        {
            "id": catalog.ids.iloc[catalog.parents[picked]].to_numpy(),
            "score": np.concatenate([chosen.scores, np.zeros(len(sample))]),
            "reason": [*chosen.reasons, *[_SAMPLED] * len(sample)],
            "sampled": np.arange(len(picked)) >= len(chosen),
            "candidate": picked,
            "variant": _variant_ids(catalog, picked, parents),
            "guess": guesses[picked],
        }
    ).astype({"id": "str", "reason": "str", "variant": "str", "guess": "str"})
    report = validate_selection(picks, budget=budget, pool_ids=catalog.ids, asked_ids=asked)
    job.require("selection", report)
    write_table(round_.picks, picks)
    if budget:
        write_traces(round_.pick_traces, candidates.take(picked))

    shown = rng.permutation(parents)
    rows = [fetch(job.root, catalog.locate(shown)).assign(guess=guesses[shown])] if budget else []
    write_rows(round_.batch, job.schema().kind, rows)
    summary = {
        "requested": options.strategy,
        "strategy": chosen.strategy,
        "explanation": chosen.explanation,
        "rows": len(picks),
        "sampled": len(sample),
        "free_rows": left,
        "pool_rows": len(catalog.ids),
    }
    write_json(round_.strategy, summary)
    log.info("  %s of %s rows. %s", f"{len(picks):,}", f"{left:,}", chosen.explanation)


def _variant_ids(catalog: Catalog, picked: NDArray[Any], parents: NDArray[Any]) -> list[str]:
    """For each pick, the id of the variant that earned it; empty if the row itself did."""
    if not len(picked):
        return []
    ids = fetch(catalog.root, catalog.locate(picked)).table["id"]
    return list(ids.where(picked != parents, ""))
