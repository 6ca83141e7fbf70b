"""Does the user's model fit their data? If not, what would mend it?"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows
from deepstate.errors import InputError, did_you_mean
from deepstate.models.confidence import decide
from deepstate.models.encoders import unknown_words
from deepstate.models.errors import UntraceableError

if TYPE_CHECKING:
    from deepstate.models.model import Model

log = logging.getLogger(__name__)

_SAMPLE = 1000
_SPLITTING = ("pattern", "deleted", "filters", "lower")


def class_numbers(classes: list[str], rows: Rows) -> NDArray[np.int32]:
    """(rows,): each row's label as its place in `classes`."""
    places = {name: number for number, name in enumerate(classes)}
    labels = rows.table["label"].tolist()
    require_classes(labels, classes)
    return np.array([places[label] for label in labels], np.int32)


def require_classes(names: Iterable[str], classes: list[str]) -> None:
    if unknown := sorted(set(names) - set(classes)):
        raise InputError(
            f'"{unknown[0]}" is not one of the model\'s classes.'
            f"{did_you_mean(str(unknown[0]), classes)}"
        )


def check_classifier(classifier: "Model", rows: Rows) -> float:
    """Run the model on a sample of labeled rows, and return its accuracy there.

    Raises:
        InputError: if shape, vocabulary or class count do not fit, or if the accuracy is low and
            another scaling, padding or class order would make it high. A low accuracy with no such
            mend is only a warning: the model may be new, or the data may have drifted.
    """
    rows = _sample(rows)
    require_classes(classifier.task.counts(rows.table["label"]), classifier.classes)
    count = len(classifier.classes)
    check_vocabulary(classifier)
    if (unknown := unknown_words(classifier.encoder, rows) or 0) > 0.5:
        log.warning(
            "%.0f%% of the words in the labeled rows are not in the model's vocabulary. Check "
            "that the tokenizer is the one that it was trained with.",
            100 * unknown,
        )
    probabilities = classifier.predict(rows)
    if probabilities.shape[1] != count:
        raise InputError(
            f"The model has {probabilities.shape[1]} classes, but there are {count} class names. "
            "List one for each output in model.classes."
        )
    try:
        classifier.trace(rows.take(np.arange(min(len(rows), 32))))
    except UntraceableError as error:
        log.warning("%s", error)

    if classifier.multi_label:
        return _check_multi_label(classifier, rows, probabilities)
    guesses, labels = probabilities.argmax(axis=1), class_numbers(classifier.classes, rows)
    accuracy = float(np.mean(guesses == labels))
    if accuracy > 0.85:
        return accuracy
    commonest = np.bincount(labels).max() / len(labels)
    mends = [_best_order(classifier.classes, guesses, labels)]
    mends += [(_accuracy(other, rows), mend) for other, mend in _other_encodings(classifier, rows)]
    # The usual mends come first, and win unless another is clearly better.
    best, mend = next(pair for pair in mends if pair[0] >= max(mends)[0] - 0.02)
    margin = 1.5 / np.sqrt(len(rows))  # Three standard errors.
    if best > max(accuracy + 0.15, (1 + 2 * commonest) / 3) and best > accuracy + margin:
        raise InputError(
            f"The model is right on only {accuracy:.0%} of the labeled rows, but would be on "
            f"{best:.0%} with another {mend}."
        )
    if accuracy < commonest + (1 - commonest) / 5:
        log.warning(
            "The model is right on only %.0f%% of the labeled rows, little better than a guess. "
            "Check the scaling or tokenizer (model.scale, model.preprocess, model.tokenizer) and "
            "the class order (model.classes).",
            100 * accuracy,
        )
    return accuracy


def _check_multi_label(classifier: "Model", rows: Rows, probabilities: Any) -> float:
    """The share of the rows on which all is right. Outputs in another order are refused."""
    marks = classifier.task.marks(rows.table["label"], classifier.classes)
    hits = (probabilities - probabilities.mean(axis=0)).T @ marks
    order = _best_matching(hits + 1e-6 * np.eye(len(hits)))
    reordered = replace(classifier, classes=[classifier.classes[number] for number in order])
    accuracy, best = _accuracy(classifier, rows), _accuracy(reordered, rows)
    if best > accuracy + 0.15 + 1.5 / np.sqrt(len(rows)):
        names = ", ".join(f'"{name}"' for name in reordered.classes)
        raise InputError(
            f"The model is right on only {accuracy:.0%} of the labeled rows, but would be on "
            f"{best:.0%} with another class order. Set model.classes to [{names}]."
        )
    return accuracy


def most_accurate(choices: Sequence["Model"], rows: Rows) -> "Model":
    """The first choice, unless another is clearly better on these labeled rows."""
    if len(choices) == 1 or "label" not in rows.table or not len(rows):
        return choices[0]
    rows = _sample(rows)
    check_vocabulary(choices[0])
    scores = np.array([_accuracy(choice, rows) for choice in choices])
    scores[0] += 0.02
    # The vocabulary speaks for the first splitting, so another must lead by two standard errors.
    rules = [[x.encoder.recipe.get(key) for key in _SPLITTING] for x in choices]
    scores[[rule != rules[0] for rule in rules]] -= 1 / np.sqrt(len(rows))
    return choices[int(scores.argmax())]


def _sample(rows: Rows) -> Rows:
    return rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]))


def _accuracy(classifier: "Model", rows: Rows) -> float:
    labels = rows.table["label"]
    require_classes(classifier.task.counts(labels), classifier.classes)
    answers = decide(classifier.predict(rows), classifier.classes, classifier.multi_label)
    return float(np.mean(answers.labels == labels.to_numpy(object)))


def check_vocabulary(classifier: "Model") -> None:
    size = classifier.expectations.vocabulary_size
    largest = max(classifier.encoder.recipe.get("ids", {}).values(), default=0)
    if size and largest >= size:
        raise InputError(
            f"The vocabulary has ids up to {largest:,}, but the model's embedding has only "
            f"{size:,} rows. Use the tokenizer or vocabulary that it was trained with."
        )


def _best_matching(worth: Any) -> Any:
    """A column for each line, so that their sum is largest. Few stages need this slow import."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(worth, maximize=True)[1]


def _best_order(classes: list[str], guesses: Any, labels: Any) -> tuple[float, str]:
    def order(rows: Any) -> Any:
        counts = np.eye(len(classes)) / 2  # Without evidence a class keeps its place.
        np.add.at(counts, (guesses[rows], labels[rows]), 1)
        return _best_matching(counts)

    # Each half is judged by the order found on the other: some order always fits a few rows.
    even = np.arange(len(labels)) % 2 == 0
    right = sum(np.sum(order(~half)[guesses[half]] == labels[half]) for half in (even, ~even))
    names = ", ".join(f'"{classes[number]}"' for number in order(slice(None)))
    return float(right / len(labels)), f"class order. Set model.classes to [{names}]"


def _other_encodings(classifier: "Model", rows: Rows) -> Iterator[tuple["Model", str]]:
    recipe = classifier.encoder.recipe
    if recipe["kind"] in ("text", "series"):
        side = "pre" if recipe["padding"] == "post" else "post"
        yield classifier.with_recipe(padding=side), f"padding. Set model.padding to {side}"
    if rows.values is None or "scale" not in recipe or classifier.expectations.vocabulary_size:
        return
    peak, spread = float(np.abs(rows.values).max()) or 1, float(rows.values.std()) or 1
    scalings = [(1, 0), (1 / 255, 0), (255, 0), (1 / peak, 0), (2 / peak, -1), (16 / peak, 0)]
    for scale, offset in dict.fromkeys([*scalings, (1 / spread, -rows.values.mean() / spread)]):
        mend = f"scaling. Set model.scale to {scale:.8g} and model.offset to {offset:.8g}"
        yield classifier.with_recipe(scale=scale, offset=float(offset)), mend
