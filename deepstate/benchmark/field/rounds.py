"""Play the loop as a workspace does, with no files. The same seed gives the same rounds."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.augment.variants import augment, for_held_out
from deepstate.curation.data import Data
from deepstate.curation.features.space import Featurizer, featurizer, reference_rows
from deepstate.curation.gate.verdict import Verdict, failure
from deepstate.curation.judge import judge
from deepstate.curation.learn import is_taught, learn
from deepstate.curation.pick import Batch, pick, takes_advice
from deepstate.curation.study import Study, study
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import describe
from deepstate.datasets.splits import SPLITS, assign_splits
from deepstate.models.errors import Diverged, NotTrainableError, UntraceableError
from deepstate.models.opening import open_checked, train_first
from deepstate.models.protocol import Model
from deepstate.selection.request import Candidates, Labeled
from deepstate.selection.traces import ARRAYS, Traces, halved
from deepstate.workspace.settings import Settings

# From the model, the data, the numbers of the free pool rows and a count, to so many of those.
Picker = Callable[[Model, Data, NDArray[Any], int, Settings], NDArray[Any]]


@dataclass(frozen=True)
class HeldPool:
    """A pool in memory: `size` rows, then all their first variants, and so on."""

    candidates: Rows
    size: int

    @cached_property
    def ids(self) -> "pd.Series[str]":
        return self.candidates.table["id"][: self.size]

    @cached_property
    def parents(self) -> NDArray[np.int64]:
        return np.arange(len(self.candidates)) % self.size

    @cached_property
    def originals(self) -> NDArray[np.intp]:
        return np.arange(self.size)

    def take(self, candidates: NDArray[Any]) -> Rows:
        return self.candidates.take(candidates)


@dataclass(frozen=True)
class Played:
    """A round. `data` has its labels, and `model` is the one in service after it."""

    ids: list[str]
    data: Data
    study: Study | None
    candidate: Model | None
    verdict: Verdict
    model: Model


def begin(
    labeled: Rows | None,
    pool: Rows,
    settings: Settings,
    vectors: Featurizer | None = None,
    model: Model | None = None,
) -> tuple[Model, Data]:
    """Model 0, unless it is given, and the data before any label is bought.

    `vectors` replaces our own features.
    """
    seed, cold = settings.seed, labeled is None
    schema = describe(pool if labeled is None else labeled)
    if labeled is None:
        parts = dict.fromkeys(SPLITS, pool.take([]).assign(label=pd.array([], dtype="str")))
        schema = replace(schema, classes=tuple(settings.model.classes or ()))
    else:
        labeled = labeled.take(~labeled.table["id"].duplicated())
        splits = assign_splits(labeled.table, settings.split, seed)
        parts = {name: labeled.take(splits == name) for name in SPLITS}
        pool = pool.take(~pool.table["digest"].isin(labeled.table["digest"]))
    pool = pool.take(~pool.table["digest"].duplicated())

    @cache
    def split(name: str, *, variants: bool = False) -> Rows:
        rows, options = parts[name], settings.augment
        if not variants or cold:
            return rows
        options = options if name == "train" else for_held_out(options, len(rows))
        return concat([rows, augment(rows, options, seed=seed, schema=schema)])

    first = pool if cold else parts["train"]
    if model is None and settings.model.path:
        model = open_checked(settings.model, schema, first)
    elif model is None:
        model = train_first(
            first, parts["validation"], schema, settings.model, seed, settings.device
        )
    own = vectors or featurizer(reference_rows(first), seed, function=settings.teacher.features)
    remembered = own and remembering(own)
    variants = augment(pool, settings.augment, seed=seed, schema=schema)
    held = HeldPool(concat([pool, variants]), len(pool))
    return model, Data(split, held, model.classes, vectors=lambda: remembered)


def remembering(compute: Featurizer) -> Featurizer:
    """The same featurizer, which works each content out once."""
    known: dict[str, NDArray[np.float16]] = {}

    def vectors(rows: Rows) -> NDArray[np.float16]:
        keys = rows.table["text" if rows.values is None else "digest"].tolist()
        if missing := [number for number, key in enumerate(keys) if key not in known]:
            made = compute(rows.take(missing)).astype(np.float16)
            known.update(zip((keys[number] for number in missing), made, strict=True))
        return np.array([known[key] for key in keys])

    return vectors


def play(
    model: Model,
    data: Data,
    truth: Mapping[str, str],
    settings: Settings,
    *,
    picker: Picker | None = None,
    gate: bool = True,
) -> Iterator[Played]:
    """Round after round, until the pool is used up. A row that `truth` lacks gets no answer.

    A `picker` takes the place of the strategy. With no `gate`, every candidate goes into service.
    """
    ids, asked = data.pool.ids, set(data.labels)
    for number in range(1, len(ids) + 1):
        seed = settings.seed_of(number)
        if not (free := ~ids.isin(asked).to_numpy()).any():
            return
        batch = next_batch(model, data, free, settings, seed)
        numbers, own = data.pool.parents[batch.selection.indices], ~batch.sampled
        if picker:
            others = np.setdiff1d(np.flatnonzero(free), numbers[~own])
            numbers[own] = picker(model, data, others, int(own.sum()), settings)
        picked = ids.iloc[numbers]
        asked.update(picked)
        answers = {row: truth[row] for row in picked if row in truth}
        held = picked[batch.sampled & (settings.gate.evidence == "traffic")]
        data = answered(data, answers, held.tolist())
        played = finish(model, data, settings, seed, set(answers.values()))
        model = played.model if gate else played.candidate or model
        yield replace(played, ids=picked.tolist(), model=model)


def answered(data: Data, answers: Mapping[str, str], held: list[str]) -> Data:
    """The data with these labels, and any class that they bring."""
    return replace(
        data,
        classes=list(dict.fromkeys([*data.classes, *sorted(answers.values())])),
        labels={**data.labels, **answers},
        held={**data.held, **dict.fromkeys(held, 1.0)},
    )


def finish(model: Model, data: Data, settings: Settings, seed: int, answers: set[str]) -> Played:
    """Learn and judge. `answers` are the classes of the latest labels."""
    on_traffic = settings.gate.evidence == "traffic"
    view = study(model, data, settings) if on_traffic or is_taught(settings) else None
    try:
        candidate, _ = learn(
            model, data, settings, seed=seed, study=view if is_taught(settings) else None
        )
    except (Diverged, NotTrainableError) as error:
        return Played([], data, view, None, failure(str(error)), model)
    verdict = judge(
        model,
        candidate,
        data,
        settings,
        seed=seed,
        study=view if on_traffic else None,
        answered=answers,
    )
    return Played([], data, view, candidate, verdict, candidate if verdict.promoted else model)


def next_batch(
    model: Model, data: Data, free: NDArray[np.bool_], settings: Settings, seed: int
) -> Batch:
    device, rows = settings.device, data.pool.take(np.arange(len(data.pool.parents)))
    try:
        traces, trace = model.trace(rows, device=device), model.trace
    except UntraceableError:
        traces, trace = model.single_step_traces(rows, device=device), model.single_step_traces
    candidates = Candidates(
        [_as_stored(traces)],
        data.pool.parents,
        hidden=lambda: model.hidden_states(rows, device=device),
        training_hidden=lambda: model.hidden_states(data.split("train"), device=device),
    )
    validation, labeled = data.split("validation", variants=True), None
    if len(validation):
        labeled = Labeled(
            _as_stored(trace(validation, device=device)),
            pd.Index(model.classes).get_indexer(pd.Index(validation.table["label"])),
            np.arange(len(validation)) % len(data.split("validation")),
        )
    advised = settings.teacher.enabled and takes_advice(settings.select)
    return pick(
        candidates,
        data.pool,
        free,
        settings.select,
        seed=seed,
        labeled=labeled,
        study=study(model, data, settings) if advised else None,
        classes=model.classes,
        traced=trace == model.trace,
    )


def _as_stored(traces: Traces) -> Traces:
    arrays = {name: getattr(traces, name) for name in ARRAYS}
    stored: dict[str, Any] = {n: halved(n, a).astype(a.dtype) for n, a in arrays.items()}
    return replace(traces, **stored)
