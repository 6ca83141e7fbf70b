"""Compare the newest traffic with what came before it. No round depends on the outcome."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate._files import atomic
from deepstate._text import printable
from deepstate.curation.data import stable_random
from deepstate.curation.drift import LEAST_ROWS, LEAST_SHARE, MOST_ROWS, novelty
from deepstate.curation.view import stretches
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.store import StoredRows
from deepstate.stages.features import features_in
from deepstate.stages.ingest import take_in
from deepstate.stages.job import Job
from deepstate.workspace.catalog import Catalog, read_occurrences
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.intake import stored_dialects
from deepstate.workspace.layout import SPLITS, RoundFolder
from deepstate.workspace.records import Sources
from deepstate.workspace.traffic.drift import Drift, watch_file

_ENOUGH_BEFORE = 300
# One content is news by itself if the earlier traffic, were it alike, would hold it this often.
_SURELY_MET = 15
_EXAMPLES, _EXAMPLE_LENGTH = 3, 100


def find_drift(workspace: WorkspaceFolder, last: RoundFolder, waiting: Sources) -> Drift | None:
    """In the `waiting` sources if there are any, or else in those that the `last` round took in.

    An occurrence is judged once. None if too few are left to judge, and these wait for more.
    """
    following = RoundFolder(last.root, last.number + 1)
    job = Job(workspace, following, workspace.settings, known=workspace.resolution())
    catalog, judged = Catalog(last), watch_file(workspace).with_name("judged.npy")
    with tempfile.TemporaryDirectory(dir=workspace.local) as folder:
        if waiting.files:
            dialects = stored_dialects(job.root, job.settings, last)
            lines = take_in(job, waiting, dialects, Path(folder)).occurrences
            stored, first = StoredRows(Path(folder)), len(catalog.originals)
        else:
            lines, stored = read_occurrences([last]), StoredRows(last.pool)
            first = len(catalog.originals) - len(stored)
        keys = lines["key"].to_numpy()
        lines = lines[~np.isin(keys, np.load(judged) if judged.is_file() else keys[:0])]
        if len(lines) < LEAST_ROWS or not len(old := _before(job, catalog, first)):
            return None
        counts = (lines["row"][lines["row"] >= first] - first).value_counts().sort_index()
        new = concat([old.take([]), *_sampled(stored, counts)])
    met_before = catalog.traffic().counts[:first].sum() / len(lines)
    drift = _compare(workspace, old, new, len(lines), met_before)
    with atomic(judged) as temporary, temporary.open("wb") as stream:
        np.save(stream, keys, allow_pickle=False)
    return drift


def _sampled(stored: StoredRows, counts: "pd.Series[int]") -> list[Rows]:
    """The commonest rows and some of the rest, each with its `count` and the traffic that it is."""
    kept = (counts / np.random.default_rng(0).random(len(counts))).nlargest(MOST_ROWS).index
    rest = (counts.sum() - counts[kept].sum()) / max(len(kept), 1)
    parts, start = [], 0
    for shard in stored:
        own = kept[(kept >= start) & (kept < start + len(shard))]
        count = counts[own].to_numpy()
        parts.append(shard.take(own - start).assign(count=count, traffic=count + rest))
        start += len(shard)
    return parts


def _before(job: Job[RoundFolder], catalog: Catalog, first: int) -> Rows:
    """The pool rows before the number `first`, and the labeled rows if those are too few.

    New contents are the rare ones, so the rare ones among the old are their like.
    """
    counts = catalog.traffic().counts[:first]
    numbers = np.flatnonzero(counts == 1 if (counts == 1).sum() >= _ENOUGH_BEFORE else counts)
    numbers = np.sort(numbers[np.argsort(stable_random(catalog.ids.iloc[numbers]))[:MOST_ROWS]])
    parts = [catalog.fetch(catalog.originals[numbers])] if len(numbers) else []
    if len(numbers) < _ENOUGH_BEFORE:
        given = concat([job.split(name) for name in SPLITS])
        parts.append(given.take(np.argsort(stable_random(given.table["digest"]))[:MOST_ROWS]))
    return concat(parts)


def _compare(
    workspace: WorkspaceFolder, old: Rows, new: Rows, size: int, met_before: float
) -> Drift:
    """`new` has the unknown contents among `size` occurrences.

    Each occurrence would have had `met_before` in the earlier traffic, had nothing changed.
    """
    table = new.table.reindex(columns=["id", "count", "traffic"])
    is_burst = ((table["count"] - 1) * met_before >= _SURELY_MET) & (table["count"] >= _SURELY_MET)
    bursts, rest = (table["traffic"][rows].sum() / size for rows in (is_burst, ~is_burst))
    share, alarm, scores = bursts, bursts >= LEAST_SHARE, np.zeros(len(new))
    if min(len(old), len(new)) >= LEAST_ROWS:
        both = concat([old, new])
        is_new, lots = np.arange(len(both)) >= len(old), stable_random("fold " + stretches(both))
        found = novelty(features_in(workspace, both), is_new, lots)
        share, scores = bursts + found.share * rest, found.scores
        alarm |= found.is_clear and share >= LEAST_SHARE
    said = f"About {share:.0%} of the newest {size:,} rows of traffic are unlike what came before"
    if alarm:
        order = np.lexsort((-scores, -table["count"] * is_burst))[:_EXAMPLES]
        shown = new.table["text" if new.kind == "text" else "id"].iloc[order]
        quoted = ", ".join(f'"{printable(example[:_EXAMPLE_LENGTH])}"' for example in shown)
        said += f", such as {quoted}. Only labels can tell how the model does on them."
    else:
        said += ", which is no cause for alarm."
    return Drift(share=round(share, 3), alarm=bool(alarm), description=said)
