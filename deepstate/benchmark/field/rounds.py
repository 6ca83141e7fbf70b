"""Play the loop as a workspace does, with no files. The same seed gives the same rounds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.augment.variants import augment, for_held_out
from deepstate.curation.data import ANSWER_COLUMNS, Data, Trained
from deepstate.curation.features.space import Featurizer, featurizer, reference_rows
from deepstate.curation.gate.verdict import Verdict
from deepstate.curation.multi_label.round import round_of
from deepstate.curation.pick import PoolTraces
from deepstate.curation.round import Round
from deepstate.datasets.content import content_keys
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import describe
from deepstate.datasets.splits import SPLITS, split_rows
from deepstate.models.errors import Diverged, NotTrainableError, UntraceableError
from deepstate.models.model import Model
from deepstate.models.opening import open_checked, train_first
from deepstate.selection.traces import ARRAYS, Traces, halved
from deepstate.workspace.settings import Settings

# From the numbers of the free pool rows and a count, to so many of those.
Picker = Callable[[Round, NDArray[Any], int], NDArray[Any]]
# For each id, who answers and what they say: the first time that it is asked for, the second, ...
Votes = Mapping[str, Sequence[tuple[str, str]]]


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
    """Where things stand after a round. `asked` has the ids of all batches, `ids` of its own."""

    number: int
    data: Data
    served: Trained
    replaced: Trained | None = None
    waiting: Trained | None = None
    asked: Sequence[str] = ()
    ids: Sequence[str] = ()
    candidate: Trained | None = None
    verdict: Verdict | None = None


def begin(
    labeled: Rows | None,
    pool: Rows,
    settings: Settings,
    vectors: Featurizer | None = None,
    model: Model | None = None,
    encoder: Path | None = None,
) -> Played:
    """Round 0: model 0, unless it is given, and the data before any label is bought.

    `vectors` replaces our own features, and `encoder` is the folder that they come from.
    """
    seed, cold, task = settings.seed, labeled is None, settings.data.task
    labeled = None if labeled is None else replace(labeled, task=task)
    schema = describe(pool if labeled is None else labeled)
    if labeled is None:
        parts = dict.fromkeys(SPLITS, pool.take([]).assign(label=pd.array([], dtype="str")))
        schema = replace(
            schema, classes=tuple(settings.model.classes or ()), separator=task.separator
        )
    else:
        labeled = labeled.take(~labeled.table["id"].duplicated())
        labeled = split_rows(labeled, settings.split, seed, draw=settings.may_draw_splits)
        parts = {name: labeled.take(labeled.table["split"] == name) for name in SPLITS}
        pool = pool.take(~content_keys(pool.table).isin(content_keys(labeled.table)))
    pool = pool.take(~pool.table["digest"].duplicated())

    @cache
    def split(name: str, *, variants: bool = False) -> Rows:
        rows, options = parts[name], settings.augment
        if not variants or not len(rows):
            return rows
        options = options if name == "train" else for_held_out(options, len(rows))
        return concat([rows, augment(rows, options, seed=seed, schema=schema)])

    first = pool if cold else parts["train"]
    if model is None:
        options, validation, device = settings.model, parts["validation"], settings.device
        if options.path:
            model = open_checked(options, schema, first)
        else:
            model = train_first(first, validation, schema, options, seed, device)
        model = model.calibrated(validation, device=device)
    own = vectors or featurizer(reference_rows(first), seed, function=settings.teacher.features)
    remembered = own and remembering(own)
    variants = augment(pool, settings.augment, seed=seed, schema=schema)
    held = HeldPool(concat([pool, variants]), len(pool))
    data = Data(split, held, model.classes, vectors=lambda: remembered, encoder=encoder, task=task)
    return Played(0, data, Trained.on(0, model, parts["train"].table))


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


def one_labeler(truth: Mapping[str, str]) -> Votes:
    return {row: [("simulated", label)] for row, label in truth.items()}


def play(
    last: Played,
    votes: Votes,
    settings: Settings,
    *,
    picker: Picker | None = None,
    gate: bool = True,
) -> Iterator[Played]:
    """Round after round, until the pool is used up. A row with no vote left gets no answer.

    A `picker` takes the place of the strategy. With no `gate`, every candidate goes into service.
    """
    while not last.data.pool.ids.isin(last.asked).all():
        last = finish(last, next_batch(last, settings, picker), votes, settings)
        if not gate and last.candidate:
            last = replace(last, served=last.candidate, waiting=None)
        yield last


def next_batch(last: Played, settings: Settings, picker: Picker | None = None) -> pd.DataFrame:
    """The `id` and `purpose` of each row."""
    round_, pool = round_of(last.number + 1, last.served, last.data, settings), last.data.pool
    free = ~pool.ids.isin(last.asked).to_numpy()
    picks = round_.pick(pool_traces(round_), free, waiting=last.waiting).picks
    numbers, own = pool.parents[picks["candidate"]], (picks["purpose"] == "strategy").to_numpy()
    if picker:
        others = np.setdiff1d(np.flatnonzero(free), numbers[~own])
        numbers[own] = picker(round_, others, int(own.sum()))
    return picks.assign(id=pool.ids.iloc[numbers].to_numpy())


def answered(last: Played, batch: pd.DataFrame, votes: Votes) -> Data:
    """The data with the batch's answers, and any class that they bring."""
    data, given = last.data, last.data.answers["id"].value_counts()
    lines = [
        (row, *vote, last.number + 1)
        for row in batch["id"]
        for vote in votes.get(row, ())[given.get(row, 0) :][:1]
    ]
    answers = pd.DataFrame([*data.answers.itertuples(index=False), *lines], columns=ANSWER_COLUMNS)
    return replace(
        data,
        classes=list(dict.fromkeys([*data.classes, *sorted(data.task.counts(answers["label"]))])),
        labels=dict(answers.drop_duplicates("id")[["id", "label"]].itertuples(index=False)),
        answers=answers,
        held_out={**data.held_out, **dict.fromkeys(batch["id"][batch["purpose"] == "random"], 1.0)},
    )


def finish(last: Played, batch: pd.DataFrame, votes: Votes, settings: Settings) -> Played:
    """Have the batch answered, learn and judge."""
    data = answered(last, batch, votes)
    judging = dict.fromkeys(batch["id"][batch["purpose"] == "judging"], 1.0)
    held_out = {**data.held_out, **judging}
    round_ = round_of(last.number + 1, last.served, replace(data, held_out=held_out), settings)
    candidate: Trained | str
    try:
        candidate = round_.learn(round_.training_set())[0]
    except (Diverged, NotTrainableError) as error:
        candidate = str(error)
    verdict = round_.judge(candidate, waiting=last.waiting, replaced=last.replaced)
    models: dict[int | None, Trained] = {
        one.number: one for one in (candidate, last.waiting) if isinstance(one, Trained)
    }
    promoted = models.get(verdict.promotes)
    return Played(
        number=round_.number,
        data=data,
        served=promoted or last.served,
        replaced=last.served if promoted else last.replaced,
        waiting=models.get(verdict.undecided),
        asked=[*last.asked, *batch["id"]],
        ids=batch["id"].tolist(),
        candidate=models.get(round_.number),
        verdict=verdict,
    )


def pool_traces(round_: Round) -> PoolTraces:
    model, data, device = round_.served.model, round_.data, round_.settings.device
    rows, trace = data.pool.take(data.traffic.traced(data.pool.parents)), model.trace
    try:
        traces = trace(rows, device=device)
    except UntraceableError:
        trace = model.single_step_traces
        traces = trace(rows, device=device)
    validation = data.split("validation", variants=True)
    checked = trace(validation, device=device) if len(validation) else traces.take(np.arange(0))
    return PoolTraces([_as_stored(traces)], _as_stored(checked), trace == model.trace)


def _as_stored(traces: Traces) -> Traces:
    arrays = {name: getattr(traces, name) for name in ARRAYS}
    stored: dict[str, Any] = {n: halved(n, a).astype(a.dtype) for n, a in arrays.items()}
    return replace(traces, **stored)
