"""Ordering and scoring traced rows, against the time to trace them; and memory on a large pool.

Run: python perf/select_speed.py

Times are processor time, so that they compare on a busy machine. The model is an LSTM of 128 units
on 28 x 28 inputs. Its label sequences are replaced by made-up ones with many tied rates.
"""

import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import deepstate
from deepstate.models.keras.training.builtin import build_model
from deepstate.selection.calibration.ranker import calibrate
from deepstate.selection.choose import Candidates, Labeled, choose
from deepstate.selection.traces import Traces

SHARD_ROWS, STEPS, MILLION = 20_000, 28, 1_000_000
RNG = np.random.default_rng(0)


def seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def sequences(classes: int, chance: NDArray[Any] | float) -> NDArray[np.int32]:
    """A shard of sequences whose label changes at each step with this chance."""
    moves = RNG.integers(1, classes, (SHARD_ROWS, STEPS)) * (
        RNG.random((SHARD_ROWS, STEPS)) < chance
    )
    moves[:, 0] = RNG.integers(classes, size=SHARD_ROWS)
    return (moves.cumsum(axis=1) % classes).astype(np.int32)


class Repeated(Sequence[Traces]):
    """One shard many times, each time as a fresh copy, as if read from disk."""

    def __init__(self, shard: Traces, count: int) -> None:
        self.shard, self.count_ = shard, count

    def __len__(self) -> int:
        return self.count_

    def __getitem__(self, number: Any) -> Any:
        return self.shard.take(np.arange(len(self.shard)))


def main() -> None:
    model = build_model(input_shape=(STEPS, 28), classes=10)
    images = RNG.random((SHARD_ROWS, STEPS, 28), dtype=np.float32)
    traced = deepstate.trace(model, images)
    tracing = seconds(partial(deepstate.trace, model, images)) * MILLION / SHARD_ROWS
    print(f"Tracing a million rows: {tracing:.1f} s")

    def show(what: str, taken: float) -> None:
        print(f"{what}: {taken:.2f} s, {taken / tracing:.1%} of tracing", flush=True)

    sure = replace(traced, confidences=np.ones_like(traced.confidences))
    cases = {
        "most never change": (10, 0.01),
        "about three changes": (10, 0.1),
        "three rates in all": (10, np.isin(np.arange(STEPS), (20, 27)) * np.linspace(0, 1, STEPS)),
    }
    for name, (classes, chance) in cases.items():
        labels = [sequences(classes, chance) for _ in range(MILLION // SHARD_ROWS)]
        whole = partial(deepstate.rank_label_sequences, np.concatenate(labels))
        show(f"rank_label_sequences, {name}", seconds(whole))
        pool = Candidates([replace(sure, labels=part) for part in labels])
        tenth = partial(choose, pool, MILLION // 10, strategy="deepstate")
        show(f"deepstate at 10% with reasons, {name}", seconds(tenth))

    # Errors that the states give away, so that the whole ranker is in use.
    known = traced.take(slice(12_000))
    truth = np.where(
        known.states[:, 0] > np.median(known.states[:, 0]), -1, known.probabilities.argmax(1)
    )
    labeled, one = Labeled(known, truth, np.arange(len(known))), Candidates([traced])
    print(f"Fitting auto on 12,000 rows: {seconds(partial(choose, one, 1, labeled=labeled)):.1f} s")
    ranker = calibrate(labeled, one, 0)
    assert ranker.trust > 0
    show("calibrated scores", seconds(partial(ranker, traced)) * MILLION / SHARD_ROWS)

    pool = Candidates(
        Repeated(traced, 2 * MILLION // SHARD_ROWS), parents=np.arange(2 * MILLION) // 2
    )
    for strategy in ("deepstate", "badge", "calibrated-diverse"):
        tracemalloc.start()
        taken = seconds(partial(choose, pool, 5000, strategy=strategy, labeled=labeled))
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{strategy}, 5,000 of two million: {taken:.0f} s, peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
