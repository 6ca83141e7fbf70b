"""RQ3: how much the model gains from retraining on what each strategy picks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.models.keras.training.fit import fit
from deepstate.models.opening import adopt
from deepstate.selection.choose import choose
from deepstate.selection.request import Candidates, Indices
from perf.benchmark.paper.subjects import RETRAINED, RETRAINING_BUDGET, Subject
from perf.benchmark.paper.training import Trained


def accuracies(trained: Trained) -> dict[str, float]:
    """In percent, on the original test set and on its augmented copy."""
    test = trained.corpus.test
    return {
        name: 100
        * float(np.mean(adopt(trained.model).predict(inputs).argmax(axis=1) == test.labels))
        for name, inputs in (("clean", test.inputs), ("augmented", test.augmented[0]))
    }


def _candidates(trained: Trained, rng: np.random.Generator) -> tuple[NDArray[Any], Indices]:
    """The held part, as many training rows, and variants of held rows that make up a quarter."""
    held, train = trained.corpus.held, trained.corpus.train
    count = len(held.labels)
    varied, known = (
        rng.permutation(count)[: 2 * count // 3],
        rng.permutation(len(train.labels))[:count],
    )
    inputs = np.concatenate([held.inputs, held.augmented[0][varied], train.inputs[known]])
    labels = np.concatenate([held.labels, held.labels[varied], train.labels[known]])
    order = rng.permutation(len(labels))
    return inputs[order], labels[order]


def _selections(
    subject: Subject, trained: Trained, inputs: NDArray[Any], seed: int
) -> Iterator[tuple[str, int, Indices]]:
    model, labeled = trained.model, trained.calibration()
    candidates = Candidates(
        [adopt(model).trace(inputs)], hidden=partial(adopt(model).hidden_states, inputs)
    )
    runs = [(name, RETRAINING_BUDGET) for name in RETRAINED] + [
        ("auto", b) for b in subject.effort.budgets
    ]
    for strategy, budget in runs:
        count = round(budget * len(inputs) / 100)
        picked = choose(
            candidates, count, strategy=strategy, aim="improve_model", labeled=labeled, seed=seed
        )
        yield strategy, budget, picked.indices
    yield "all rows", 100, np.arange(len(inputs))


def measure_guidance(subject: Subject, trained: Trained, seed: int) -> pd.DataFrame:
    """One line for each strategy and budget (in %), with the gain in points of accuracy.

    Every run takes the same count of steps, with the same replayed rows. The picked rows are
    repeated, or thinned, to fill their part.
    """
    model, train, effort = trained.model, trained.corpus.train, subject.effort
    rng = np.random.default_rng(seed)
    inputs, labels = _candidates(trained, rng)
    new_rows = round(effort.passes * RETRAINING_BUDGET * len(labels) / 100)
    replayed = np.resize(rng.permutation(len(train.labels)), effort.replay * new_rows)
    before, lines = accuracies(trained), []
    for strategy, budget, picked in list(_selections(subject, trained, inputs, seed)):
        rows = np.resize(np.random.default_rng(seed).permutation(picked), new_rows)
        fit(
            model,
            np.concatenate([inputs[rows], train.inputs[replayed]]),
            np.concatenate([labels[rows], train.labels[replayed]]),
            epochs=1,
            batch_size=subject.batch_size,
            learning_rate=effort.learning_rate,
            seed=seed,
        )
        gains = {name: after - before[name] for name, after in accuracies(trained).items()}
        model.set_weights(trained.weights)
        lines.append({"seed": seed, "strategy": strategy, "budget": budget} | gains)
    table = pd.DataFrame(lines)
    return table.assign(mixed=(table["clean"] + table["augmented"]) / 2)
