"""Train, validation and test: stratified, with groups and duplicates each in one split."""

import logging
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from deepstate.datasets.content import content_keys
from deepstate.datasets.options import SplitOptions
from deepstate.datasets.rows import Rows
from deepstate.datasets.windows import locate, overlapping
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")
_TRAIN, _VALIDATION, _TEST = range(3)

Numbers = NDArray[Any]


def split_rows(rows: Rows, options: SplitOptions, seed: int, *, draw: bool = True) -> Rows:
    """The rows with a `split` each, less the windows that share steps with a held-out one.

    A recording stays in one split. Where that leaves a split empty or a class untaught, and the
    user named no groups, recordings are divided into stretches. Without `draw`, only the user's
    own validation and test rows are held out, and there may be none.
    """
    if not draw:
        return _without_overlap(rows.assign(split=np.array(SPLITS)[_own_splits(rows.table)]))
    table = rows.table
    table = table.assign(label=rows.task.strata(table["label"])) if "label" in table else table
    if rows.kind != "series":
        return rows.assign(split=assign_splits(table, options, seed))
    places = locate(rows)
    by_recording = "recording" in table and table["group"].equals(table["recording"])
    groups_given = "group" in table and not by_recording
    if groups_given or not places["recording"].duplicated().any():
        rows = rows.assign(split=assign_splits(table, options, seed))
    elif (splits := _by_recording(table, places, options, seed)) is not None:
        rows = rows.assign(split=splits)
    else:
        stretches = _stretches(places)
        if "recording" in table:
            rows = rows.assign(group=table["recording"] + "@" + stretches)
        groups = places["recording"].astype("str") + "@" + stretches
        rows = rows.assign(split=assign_splits(table.assign(group=groups), options, seed))
    return _without_overlap(rows)


def _by_recording(
    table: pd.DataFrame, places: pd.DataFrame, options: SplitOptions, seed: int
) -> NDArray[np.str_] | None:
    groups = table["group"] if "group" in table else places["recording"].astype("str")
    try:
        splits = assign_splits(table.assign(group=groups), options, seed)
    except InputError:
        return None
    return splits if {*table["label"][splits == "train"]} == {*table["label"]} else None


def _stretches(places: pd.DataFrame) -> "pd.Series[str]":
    """The number of each window's stretch: a twentieth of its recording, or three windows."""
    window = (places["end"] - places["start"]).max()
    recording = places.groupby("recording")["end"].transform("max")
    return (places["start"] // (recording // 20).clip(lower=3 * window)).astype("str")


def _without_overlap(rows: Rows) -> Rows:
    """Test windows are all kept, and validation windows before training windows."""
    count, filled = len(rows), {*rows.table["split"]}
    for held_out, others in (("test", ("train", "validation")), ("validation", ("train",))):
        split = rows.table["split"]
        shares_steps = overlapping(rows, rows.take(split == held_out))
        rows = rows.take(~(shares_steps & split.isin(others)))
    if lacking := sorted(filled - {*rows.table["split"]}):
        raise InputError(
            f"The {count:,} labeled windows overlap so much that none is left for {lacking[0]}. "
            "Label more or longer recordings."
        )
    if len(rows) < count:
        logger.warning("%d windows are left out: they overlap held-out ones.", count - len(rows))
    return rows


def assign_splits(table: pd.DataFrame, options: SplitOptions, seed: int) -> NDArray[np.str_]:
    """One of SPLITS for each row of a table with `digest` and `label`.

    A `split` column is honoured, and a split that it lacks is drawn from the other rows. The order
    of the rows plays no part. Rows with the same content or `group` share a split; where the column
    parts them, see `_own_splits`.
    """
    splits = _own_splits(table)
    drawn = [split for split in (_VALIDATION, _TEST) if not (splits == split).any()]
    if drawn:
        units = tied_units(table)
        # A row that is tied to a held-out row cannot be drawn.
        free = np.flatnonzero(~np.isin(units, units[splits != _TRAIN]))
        shares = np.array([0, options.validation, options.test]) * np.isin(range(3), drawn)
        shares[_TRAIN] = 1 - shares.sum()
        if len(free):
            splits[free] = _draw(table.iloc[free], pd.factorize(units[free])[0], shares, seed)
    for split, name in enumerate(SPLITS):
        if not (splits == split).any():
            groups = f" in {table['group'].nunique():,} groups" if "group" in table else ""
            mend = ', or set data.group_column to "" to ignore groups.' if groups else "."
            if "recording" in table:
                groups, mend = "", ", of more or longer recordings."
            raise InputError(
                f"The {len(table):,} labeled rows{groups} leave none for {name}. "
                f"Label more rows{mend}"
            )
    return np.array(SPLITS)[splits]


def _codes(table: pd.DataFrame, column: str) -> Numbers:
    """A number for each distinct value; -1 where there is none."""
    if column not in table:
        return np.full(len(table), -1)
    return pd.factorize(table[column].where(table[column] != ""))[0]


def _own_splits(table: pd.DataFrame) -> Numbers:
    """The table's own splits, with train where it names none.

    Published splits often share a few rows. Such a row goes to test or validation with all its
    copies, so that the held-out sets lose nothing and training sees none of them.
    """
    if "split" not in table:
        return np.zeros(len(table), np.intp)
    given = pd.Index(SPLITS).get_indexer(pd.Index(table["split"].fillna("")))
    stated = (_codes(table, "group") >= 0) & (given >= 0)
    if stated.any():
        spread = table[stated].groupby("group")["split"].nunique()
        if parted := spread.index[spread > 1].tolist():
            raise InputError(
                f"Your splits part these groups: {some(parted)}. Put each group in one split, "
                'or set data.group_column or data.split_column to "".'
            )
    units = tied_units(table)
    highest = np.zeros(units.max(initial=0) + 1, np.intp)
    np.maximum.at(highest, units, given)
    splits = highest[units]
    if moved := int(((given >= 0) & (given != splits)).sum()):
        logger.warning(
            "%d rows were moved to validation or test, where the same content also is.", moved
        )
    return splits


def tied_units(table: pd.DataFrame) -> Numbers:
    """A number for each set of rows that groups and equal content tie together."""
    digests, groups = pd.factorize(content_keys(table))[0], _codes(table, "group")
    grouped = groups >= 0
    if not grouped.any():
        return digests
    count = len(table)
    links = (digests[grouped], groups[grouped] + count)
    graph = coo_array((np.ones(grouped.sum(), bool), links), shape=(2 * count, 2 * count))
    return np.asarray(connected_components(graph, directed=False)[1][digests])


def _draw(table: pd.DataFrame, units: Numbers, shares: Numbers, seed: int) -> Numbers:
    """Give each unit, the large ones first, to the split that most lacks its classes."""
    labels = pd.factorize(table["label"], sort=True)[0] if "label" in table else units * 0
    counts = coo_array((np.ones(len(units)), (units, labels))).tocsr()
    sizes, totals = np.bincount(units), np.bincount(labels)
    hashes = (blake2b(f"{seed}:{d}".encode(), digest_size=8).digest() for d in table["digest"])
    draws = np.full(len(sizes), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(draws, units, np.frombuffer(b"".join(hashes), "<u8"))
    # Units that are small beside a split come in random order, so that none is favoured.
    large = sizes > shares[shares > 0].min() * len(units) / 4
    order = np.lexsort((draws, -sizes * large))

    lacking = np.outer(shares, totals)
    weights = np.where(shares > 0, 1 / np.maximum(shares, 1e-9), 0)
    chosen = np.zeros(len(sizes), np.intp)
    for unit in order.tolist():
        own = slice(counts.indptr[unit], counts.indptr[unit + 1])
        classes, rows = counts.indices[own], counts.data[own]
        # By how much the unit would lower each split's squared shortfall, relative to its share.
        gain = (lacking[:, classes] - rows / 2) @ (rows / totals[classes]) * weights
        chosen[unit] = split = int(np.where(shares > 0, gain, -np.inf).argmax())
        lacking[split, classes] -= rows

    for split in np.flatnonzero(shares).tolist():
        # With few units, shares can round to nothing. Another split then gives up its smallest.
        extra = order[np.bincount(chosen, minlength=3)[chosen[order]] > 1]
        if split not in chosen and len(extra):
            chosen[extra[::-1][sizes[extra[::-1]].argmin()]] = split
    return chosen[units]
