"""What is only known of labeled rows once all are read: their classes, and how each is spelled."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deepstate.datasets import limits
from deepstate.datasets.classes import doubts, match_label, missing_marks, usual_spellings
from deepstate.datasets.problems import Chunk, Problem
from deepstate.datasets.readers.request import Request
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema, describe
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)


def joined(chunks: Sequence[Chunk], request: Request, like: Schema | None) -> Chunk:
    """All the rows, with each class in one spelling, if they are within the limits."""
    path = request.root
    for reason, count in (+request.left_out).items():
        logger.info("%s: %s rows are left out, since %s.", path.name, f"{count:,}", reason)
    if not chunks:
        raise InputError(f"{path} has no rows. Check the path.")
    _check_padding([chunk.rows for chunk in chunks], path.name)
    rows = concat([chunk.rows for chunk in chunks])
    names = request.options.task.counts(rows.table["label"])
    missing = rows.table["label"].isin(missing_marks(names, request.classes))
    problems = [problem for chunk in chunks for problem in chunk.problems]
    for source, line, label in rows.table[missing][["source", "line", "label"]].to_numpy():
        reason = f'the label is missing: "{label}" is no class unless --classes lists it'
        problems.append(Problem(source, line, reason))
    rows = _respelled(rows.take(~missing) if missing.any() else rows, request, like)
    if request.exports and "group" in rows.table:
        rows = _with_whole_groups(rows)
    return Chunk(rows, sorted(problems))


def _check_padding(parts: Sequence[Rows], name: str) -> None:
    series = [rows for rows in parts if rows.kind == "series" and len(rows)]
    if not series:
        return
    lengths = np.concatenate([rows.table["length"] for rows in series])
    if (lengths.max() - lengths).sum() * 4 * describe(series[0]).shape[1] > limits.ADDED_BYTES:
        raise InputError(
            f"{name} has series of up to {lengths.max():,} steps, and padding the others to "
            "that length takes too much memory. Lower data.max_steps, or set data.window."
        )


def _respelled(rows: Rows, request: Request, like: Schema | None) -> Rows:
    name, task = request.root.name, request.options.task
    counts = task.counts(rows.table["label"].tolist())
    spellings = usual_spellings(counts)
    classes = Counter(spellings[label] for label in counts.elements())
    if len(classes) > limits.CLASSES:
        raise InputError(
            f"{name} has {len(classes):,} classes, and the most is {limits.CLASSES:,}. "
            "Check that data.label_column names the labels, or merge classes."
        )
    if like is None:
        for doubt in doubts(classes):
            logger.warning("%s: %s", name, doubt)
    else:
        spellings = {k: match_label(k, like.classes) or usual for k, usual in spellings.items()}
    if changed := [f'"{old}" as "{new}"' for old, new in spellings.items() if old != new]:
        logger.info("%s: reading the label %s.", name, some(changed))
    orders = (names for d in request.dialects.values() for names in d.class_names.values())
    order = next((tuple(names) for names in orders if {*spellings.values()} <= {*names}), ())
    labels = task.relabeled(rows.table["label"], spellings).astype("str")
    return replace(rows.assign(label=labels), classes=order, task=task)


def _with_whole_groups(rows: Rows) -> Rows:
    """A round holds out single pool rows, so an export has groups in two splits.

    Their held-out rows become a group of their own.
    """
    group, split = rows.table["group"], rows.table["split"]
    parted = (split.groupby(group).transform("nunique") > 1) & (group != "")
    return rows.assign(group=group.mask(parted & (split != "train"), group + "/" + split))
