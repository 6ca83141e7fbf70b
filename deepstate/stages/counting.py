"""Count each occurrence of a row once, however often its file is delivered or read."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.content import content_ids
from deepstate.datasets.files import source_name
from deepstate.datasets.readers.times import seconds_of
from deepstate.stages.job import Job
from deepstate.workspace import intake
from deepstate.workspace.catalog import read_occurrences
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Sources
from deepstate.workspace.sources import collected_path

# A row with no id is known by so many runs of rows before it.
_CONTEXT = 8
_DAY = 86_400


def new_occurrences(job: Job[RoundFolder], sources: Sources, read: pd.DataFrame) -> pd.DataFrame:
    """The lines of `Sieve.lines` that no round has counted, as a round stores them."""
    earlier = job.where.earlier
    first_read: dict[str, RoundFolder] = {}
    for round_ in earlier:
        first_read = dict.fromkeys(Sources.read(round_.sources).files.values(), round_) | first_read
    files = pd.Series({_source(job, name): digest for name, digest in sources.files.items()})
    counted = [digest for digest, r in first_read.items() if r.occurrences.is_file()]
    read = read[~read["source"].isin(files.index[files.duplicated() | files.isin(counted)])]

    digests, latest = read["source"].map(files), max(sources.arrived.values(), default=np.nan)
    arrived = digests.map(sources.arrived).astype(float).fillna(latest)
    times = pd.Series(seconds_of(read["time"], job.settings.data.time_format, latest), read.index)
    # A few rows from the future would retire all others.
    if (is_ahead := times > arrived + _DAY).sum() < times.count() / 2:
        times = times.mask(is_ahead)
    times = times.groupby(read["source"]).ffill().groupby(read["source"]).bfill()
    numbers = {digest: round_.number for digest, round_ in first_read.items()}
    lines = read[["row", "given"]].assign(
        key=_keys(read, job.where.number),
        round=digests.map(numbers).fillna(job.where.number).astype(int),
        time=times.fillna(arrived),
        is_dated=times.notna(),
    )
    is_known = lines["key"].isin(read_occurrences(earlier, ["key"])["key"])
    return lines[~is_known & ~lines["key"].duplicated()]


def _source(job: Job[RoundFolder], name: str) -> str:
    """What the rows of this file have as their `source`."""
    file, collected = job.root / name, collected_path(job.workspace)
    pool = job.root / Path(job.settings.pool.path).expanduser()
    return source_name(file, collected if file.parent == collected else pool)


def _keys(read: pd.DataFrame, round_: int) -> NDArray[np.uint64]:
    """A number that a line has each time that it is read, and that no other line has.

    It follows the row's id. With none, it follows the row's time and the rows before it, so that a
    log may grow, be rotated or be cut short. It owes nothing to the content, which may be erased.
    """
    source = read["source"]
    own = _hashed(read["row"], read["given"].where(read["row"] < 0, ""), read["time"].fillna(""))
    starts = (own != own.shift(fill_value=0)) | (source != source.shift())
    runs = own[starts].groupby(source[starts])
    context = _hashed(*(runs.shift(back, fill_value=0) for back in range(_CONTEXT)))
    context = pd.Series(context.to_numpy()[starts.cumsum().to_numpy(int) - 1], read.index)
    # A database gives each line once, so its lines need only differ from all earlier ones.
    salt = (source == intake.DATABASE) * round_
    by_place = _hashed(context, context.groupby([source, context]).cumcount(), salt)
    has_id = read["id"] != pd.Series(content_ids(read["digest"]), read.index, dtype="str")
    return np.where(has_id, _hashed(read["id"], own), by_place)


def _hashed(*columns: "pd.Series[Any]") -> "pd.Series[Any]":
    return pd.util.hash_pandas_object(pd.concat(columns, axis=1, ignore_index=True), index=False)
