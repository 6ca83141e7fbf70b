"""The steps of the benchmark: each reads the store and writes one file of it."""

from pathlib import Path

import pandas as pd

from deepstate.benchmark.summary import write_csv
from perf.benchmark.paper.corpus import load_corpus, prepare_corpus
from perf.benchmark.paper.detection import measure_detection
from perf.benchmark.paper.guidance import accuracies, measure_guidance
from perf.benchmark.paper.store import Store
from perf.benchmark.paper.subjects import Subject
from perf.benchmark.paper.training import Trained, open_subject, train_subject


def _open(store: Store, subject: Subject) -> Trained:
    return open_subject(subject, load_corpus(store.corpus(subject)), store.weights(subject))


def prepare(store: Store, subject: Subject, data_dir: Path | None) -> None:
    prepare_corpus(subject.data, data_dir, store.corpus(subject))


def train(store: Store, subject: Subject) -> None:
    train_subject(subject, load_corpus(store.corpus(subject)), store.weights(subject))


def describe(store: Store, subject: Subject) -> None:
    trained = _open(store, subject)
    parts = ("train", "calibration", "test")
    sizes = {part: len(getattr(trained.corpus, part).labels) for part in parts}
    write_csv(store.facts(subject), pd.DataFrame([sizes | accuracies(trained)]))


def detect(store: Store, subject: Subject) -> None:
    write_csv(store.detection(subject), measure_detection(_open(store, subject), store.sets))


def retrain(store: Store, subject: Subject, seed: int) -> None:
    write_csv(store.guidance(subject)[seed], measure_guidance(subject, _open(store, subject), seed))
