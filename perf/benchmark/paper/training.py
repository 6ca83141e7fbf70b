"""Train a subject, and open it again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate._files import atomic
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit
from deepstate.models.opening import adopt
from deepstate.selection.request import Labeled, copies_for, with_variants
from perf.benchmark.paper.corpus import Corpus
from perf.benchmark.paper.subjects import Subject

_LEARNING_RATE = 5e-3
_DROPOUT = 0.2


@dataclass(frozen=True)
class Trained:
    """A subject's Keras model, its weights as trained, and its data."""

    model: Any
    weights: list[NDArray[Any]]
    corpus: Corpus

    def calibration(self) -> Labeled:
        """All calibration rows, with as many variants as the library would make."""
        part = self.corpus.calibration
        copies = [part.inputs, *part.augmented[: copies_for(len(part.labels))]]
        return with_variants([adopt(self.model).trace(inputs) for inputs in copies], part.labels)


def _build(subject: Subject, corpus: Corpus) -> Any:
    return build_model(
        input_shape=corpus.train.inputs.shape[1:],
        classes=corpus.classes,
        architecture=subject.architecture,
        units=subject.units,
        dense=subject.dense,
        dropout=_DROPOUT if subject.dense else 0.0,
        embeddings=corpus.embeddings,
        seed=0,
    )


def train_subject(subject: Subject, corpus: Corpus, path: Path) -> None:
    """Write the trained weights to `path`, an `.npz` file."""
    model, rows = _build(subject, corpus), corpus.train
    fit(
        model,
        rows.inputs,
        rows.labels,
        epochs=subject.epochs,
        batch_size=subject.batch_size,
        learning_rate=_LEARNING_RATE,
    )
    with atomic(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, *model.get_weights())


def open_subject(subject: Subject, corpus: Corpus, path: Path) -> Trained:
    with np.load(path) as arrays:
        weights = list(arrays.values())
    model = _build(subject, corpus)
    model.set_weights(weights)
    return Trained(model, weights, corpus)
