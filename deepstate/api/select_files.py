"""Selection straight from the user's files, with no workspace."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any

import pandas as pd

from deepstate.api.frames import good_rows
from deepstate.api.select import Tracer, learns, picks_for
from deepstate.api.settings import from_flags
from deepstate.api.tables import csv_text, replacing
from deepstate.curation.copies import augmented_rows, copy_groups
from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema, describe
from deepstate.errors import InputError, some
from deepstate.models.checks import class_numbers
from deepstate.models.inputs import Inputs
from deepstate.models.model import Model
from deepstate.models.opening import open_checked, open_classifier
from deepstate.models.options import ModelOptions
from deepstate.selection.choose import Candidates, Labeled, Selection, choose, find_strategy
from deepstate.selection.options import SelectOptions
from deepstate.selection.request import copies_for, with_variants
from deepstate.selection.shards import stored
from deepstate.selection.traces import Traces
from deepstate.workspace.settings import Settings

log = logging.getLogger(__name__)

_KEPT_COLUMNS = ("id", "digest", "text", "source", "line")
_HEADER = "id,score,reason,(text,)?source,line"


def open_with_labels(model: ModelOptions, data: DataOptions, path: Path) -> tuple[Model, Rows]:
    """The model, checked against the labeled rows in `path`, and those rows without repeats."""
    rows = concat(list(good_rows(path, data, labeled=True)))
    rows = rows.take(~rows.table["digest"].duplicated())
    return open_checked(model, describe(rows), rows), rows


def trace_with_copies(tracer: Tracer, rows: Rows, seed: int) -> list[Traces]:
    """The traces of the rows, then those of each augmented copy of them."""
    copies = augmented_rows(rows, copies_for(len(rows)), seed, describe(rows))
    return [tracer(copy) for copy in chain([rows], copies)]


def _evidence(tracer: Tracer, classifier: Model, rows: Rows, seed: int) -> Labeled:
    labels = class_numbers(classifier.classes, rows)
    content = rows.table["text"].to_numpy(object) if rows.values is None else rows.values
    parents = copy_groups(Inputs([content], [content.dtype]), labels)
    return with_variants(trace_with_copies(tracer, rows, seed), labels, parents)


def write_selection(
    values: dict[str, Any], pool: Path, labeled: Path | None, out: Path, seed: int, **how: Any
) -> Selection:
    """`deepstate select`. `values` are the settings that its flags amount to."""
    find_strategy(how["strategy"])
    options, settings = SelectOptions(**how), from_flags(values, labeled or pool)
    with replacing(out, _HEADER, "an untouched selection") as stream:
        picked, table = _select(settings, options, pool, labeled, seed)
        table.insert(1, "score", [f"{score:.6g}" for score in picked.scores])
        table.insert(2, "reason", picked.reasons)
        # Under any other ending, a text with a carriage return would go unquoted.
        stream.write(csv_text(table, ending="\r\n"))
    return picked


def _select(
    settings: Settings, options: SelectOptions, pool: Path, labeled: Path | None, seed: int
) -> tuple[Selection, pd.DataFrame]:
    """The selection, and a table of its rows: id, source, line and, for text, the text.

    Rows with the same content cost one label, and those that are labeled already cost none, so
    the first are picked once at most and the others never.
    """
    model, data, known = settings.model, settings.data, None
    if labeled is None:
        shards = good_rows(pool, data, labeled=False)
        first = next(shards)
        shards, schema = chain([first], shards), describe(first)
        classifier = open_classifier(model, schema, first)
    else:
        classifier, known = open_with_labels(model, data, labeled)
        schema = describe(known)
        shards = good_rows(pool, data, labeled=False, like=schema)
        if schema.kind == "image":
            shards = _in_scale(shards, schema, pool)
    tracer, tables = Tracer(classifier, options.strategy), []

    def traces() -> Iterator[Traces]:
        for rows in shards:
            tables.append(rows.table.filter(_KEPT_COLUMNS))
            yield tracer(rows)
            log.info("Traced %s rows.", f"{sum(map(len, tables)):,}")

    def hidden() -> Iterator[Any]:
        for chunk in read_rows(pool, data, labeled=False, like=None if known is None else schema):
            yield from classifier.hidden_states(chunk.rows) if len(chunk.rows) else ()

    with stored(traces()) as traced:
        table = pd.concat(tables, ignore_index=True)
        tables.clear()
        _refuse_shared_ids(table, pool)
        is_new = None if known is None else ~table["digest"].isin(known.table["digest"]).to_numpy()
        candidates = Candidates(
            traced,
            parents=pd.factorize(table["digest"])[0],
            eligible=is_new,
            hidden=hidden,
            training_hidden=None if known is None else partial(classifier.hidden_states, known),
        )
        evidence = None
        if known is not None and learns(options.strategy) and not data.multi_label:
            evidence = _evidence(tracer, classifier, known, seed)
        budget = picks_for(options.budget, len(table))
        picked = choose(
            candidates,
            budget,
            strategy=options.strategy,
            aim=options.aim,
            labeled=evidence,
            seed=seed,
            classes=classifier.classes,
            traced=tracer.traced,
            multi_label=bool(data.multi_label),
        )
    if not len(picked):
        raise InputError(f"Every row of {pool} is in {labeled} too. Give a pool of unlabeled rows.")
    if len(picked) < budget:
        log.warning(
            "Only %d rows are picked: the rest are repeats or labeled already.", len(picked)
        )
    return picked, table.iloc[picked.indices].drop(columns="digest")


def _in_scale(shards: Iterator[Rows], schema: Schema, pool: Path) -> Iterator[Rows]:
    """Pass the shards on. One can show that the pool is too bright, but only all that it is dim."""
    least, most = schema.limits() or (-inf, inf)
    low, high = inf, -inf
    for rows in shards:
        found = describe(rows)
        low, high = min(low, found.low or 0), max(high, found.high or 0)
        if low < least or high > most:
            break
        yield rows
    if low < least or high > most or (schema.beyond_unit and 0 < high <= 1):
        raise InputError(
            f"{pool} has pixels from {low:g} to {high:g}, but the labeled rows run "
            f"from {schema.low:g} to {schema.high:g}. Save both in the same scale."
        )


def _refuse_shared_ids(table: pd.DataFrame, pool: Path) -> None:
    ids = table.drop_duplicates(["id", "digest"])["id"]
    if shared := ids[ids.duplicated()].unique().tolist():
        raise InputError(
            f"In {pool}, different rows have the same id: {some(shared)}. Give each row its own, "
            'or pass --id-column "" to make ids from the content.'
        )
