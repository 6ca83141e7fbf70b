"""Answering the requests that wait. Those that came in together share a call of the model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import orjson

from deepstate.serving.engine import Engine, Prediction
from deepstate.serving.protocols import Protocol, Reply
from deepstate.serving.rows import RefusalError, Row, checked

# Values that are held, parsed, until the model runs on them.
_HELD_VALUES = 100_000


@dataclass
class Job:
    """A request. `result` is its reply's body, or why it gets none."""

    protocol: Protocol
    body: bytearray
    headers: Mapping[str, str]
    result: bytes | RefusalError = b""


@dataclass(frozen=True)
class _Parsed:
    job: Job
    rows: list[Row]
    reply: Reply


Observer = Callable[[Engine, list[Row], list[Prediction]], None]


def answer(engine: Engine, jobs: Sequence[Job], observe: Observer) -> None:
    """Give each job its result. `observe` is told of all rows that were classified."""
    for batch in _batches(engine, jobs):
        _run(engine, batch, observe)


def _batches(engine: Engine, jobs: Sequence[Job]) -> Iterator[list[_Parsed]]:
    """Bodies are parsed only as their turn comes, since parsed they take many times the room."""
    batch, values = [], 0
    for job in jobs:
        try:
            batch.append(_parsed(engine, job))
        except RefusalError as refusal:
            job.result = RefusalError(refusal.status, str(refusal))  # Without the frames it held.
            continue
        values += sum(len(row) if isinstance(row, str) else row.size for row in batch[-1].rows)
        if values > _HELD_VALUES or not engine.rows_are_independent:
            yield batch
            batch, values = [], 0
    yield batch


def _parsed(engine: Engine, job: Job) -> _Parsed:
    given, reply = job.protocol(job.body, job.headers, engine)
    return _Parsed(job, checked(given, engine.form, cut=engine.cuts_rows), reply)


def _run(engine: Engine, batch: list[_Parsed], observe: Observer) -> None:
    rows = [row for request in batch for row in request.rows]
    try:
        predictions = engine.classify(rows)
    except RefusalError as refusal:
        if len(batch) == 1:
            batch[0].job.result = RefusalError(refusal.status, str(refusal))
            return
        # One request's rows must not fail the others.
        for request in batch:
            _run(engine, [request], observe)
        return
    remaining = iter(predictions)
    for request in batch:
        request.job.result = orjson.dumps(request.reply(list(islice(remaining, len(request.rows)))))
    observe(engine, rows, predictions)
