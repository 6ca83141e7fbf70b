"""A public data set, split, augmented and encoded once for all of its subjects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate._files import atomic
from deepstate.augment.options import PAPER, AugmentOptions, SeriesOptions, TextOptions
from deepstate.augment.variants import augment_array
from deepstate.datasets.public import load_public
from deepstate.datasets.rows import Rows
from perf.benchmark.paper import shifts, words
from perf.benchmark.paper.subjects import TEXT_STEPS

# Each of the two parts that are kept out of training.
HELD_SHARE = 0.1
CALIBRATION_COPIES = 4
_OTHER = AugmentOptions(
    text=TextOptions(operators=["synonym", "swap", "delete"], word_share=0.3),
    series=SeriesOptions(at_once=3, jitter=0.3, scaling=0.3, time_warp=0.4),
)


@dataclass(frozen=True)
class Part:
    """Rows as a model takes them, in random order.

    Attributes:
        inputs: (rows, steps, features), or (rows, steps) of token ids.
        labels: (rows,)
        augmented: (copies, rows, ...), variants of `inputs`.
        shifted: (rows, ...), `inputs` under corruptions that no variant has.
    """

    inputs: NDArray[Any]
    labels: NDArray[np.int64]
    augmented: NDArray[Any]
    shifted: NDArray[Any]


@dataclass(frozen=True)
class Corpus:
    """No row is in two parts.

    Attributes:
        train: what the subjects learn from.
        calibration: the labeled rows that strategies may learn from.
        held: the unseen rows among the candidates for retraining.
        test: the published test set.
        embeddings: (tokens, width) for text, else None.
    """

    train: Part
    calibration: Part
    held: Part
    test: Part
    embeddings: NDArray[np.float32] | None

    @property
    def classes(self) -> int:
        return int(self.train.labels.max()) + 1


def _split(train: Rows, test: Rows) -> dict[str, Rows]:
    digests = train.table["digest"]
    fresh = np.flatnonzero(~digests.duplicated() & ~digests.isin(test.table["digest"]))
    rng = np.random.default_rng(0)
    size = round(HELD_SHARE * len(fresh))
    calibration, held, rest = np.split(rng.permutation(fresh), [size, 2 * size])
    parts = {"train": rest, "calibration": calibration, "held": held}
    shuffled_test = test.take(rng.permutation(len(test)))
    return {name: train.take(rows) for name, rows in parts.items()} | {"test": shuffled_test}


def _content(rows: Rows) -> Any:
    if rows.values is None:
        return rows.table["text"].tolist()
    return rows.values.astype(np.float32) if rows.kind == "series" else rows.values


def prepare_corpus(name: str, data_dir: Path | None, path: Path) -> None:
    """Write the corpus of the public set `name` to `path`, an `.npz` file."""
    public = load_public(name, data_dir)
    parts, kind = _split(public.train, public.test), public.train.kind
    known = _content(parts["train"])
    vocabulary = words.learn_vocabulary(known) if kind == "text" else {}
    largest = np.abs(known).max() if kind == "series" else 1

    def encode(content: Any) -> NDArray[Any]:
        if kind == "text":
            return words.encode(content, vocabulary, TEXT_STEPS[name])
        return np.asarray(content / largest if kind == "series" else content)

    shift: Any = {"image": shifts.shift_images, "series": shifts.shift_series}.get(
        kind, shifts.shift_texts
    )
    arrays: dict[str, Any] = {}
    for number, (title, rows) in enumerate(parts.items()):
        content = _content(rows)
        inputs = arrays[f"{title}.inputs"] = encode(content)
        arrays[f"{title}.labels"] = [public.classes.index(label) for label in rows.table["label"]]
        copies = {"train": 0, "calibration": CALIBRATION_COPIES}.get(title, 1)
        variants = [
            encode(augment_array(content, kind, PAPER.get(name, _OTHER), seed=100 * number + copy))
            for copy in range(copies)
        ]
        arrays[f"{title}.augmented"] = np.array(variants, dtype=inputs.dtype)
        rng = np.random.default_rng(number)
        arrays[f"{title}.shifted"] = encode(shift(content, rng)) if copies else inputs[:0]
    if kind == "text":
        arrays["embeddings"] = words.word_vectors(arrays["train.inputs"], len(vocabulary) + 2)
    with atomic(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, **arrays)


def load_corpus(path: Path) -> Corpus:
    with np.load(path) as arrays:

        def read(name: str) -> NDArray[Any]:
            array: NDArray[Any] = arrays[name]
            return array / np.float32(255) if array.dtype == np.uint8 else array

        def part(title: str) -> Part:
            fields = ("inputs", "labels", "augmented", "shifted")
            return Part(*(read(f"{title}.{field}") for field in fields))

        embeddings = arrays.get("embeddings")
        return Corpus(part("train"), part("calibration"), part("held"), part("test"), embeddings)
