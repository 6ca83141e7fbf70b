"""`deepstate.select`: from a model and its inputs to the rows most worth labeling."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from deepstate.errors import InputError, did_you_mean
from deepstate.models.backend import Backend
from deepstate.models.errors import NotAClassifierError, UntraceableError
from deepstate.models.inputs import Inputs, refuse_non_finite, repeats_in
from deepstate.models.model import Model
from deepstate.models.opening import adopt
from deepstate.selection.choose import Candidates, Selection, choose, find_strategy
from deepstate.selection.options import LEARNING, UNTRACED, Aim, budget_count, check_budget
from deepstate.selection.request import Indices, copies_for, with_variants
from deepstate.selection.shards import stored
from deepstate.selection.strategies.own import Scorer, is_own
from deepstate.selection.traces import Traces, blank_traces

log = logging.getLogger(__name__)

_SHARD_ROWS = 50_000
_SHARD_STEPS = 4_000_000


def select(
    model: Any,
    inputs: Any = None,
    budget: int | float | None = None,
    strategy: str | Scorer = "auto",
    labeled: tuple[Any, ArrayLike] | None = None,
    seed: int = 0,
    *,
    aim: Aim = "find_errors",
    teacher: bool = False,
) -> Selection:
    """Pick the rows of `inputs` that are most worth labeling.

    Args:
        model: a Keras model, a PyTorch module, an ONNX graph from `load_model`, a function that
            returns probabilities, or the probabilities (rows, classes) themselves.
        inputs: what the model takes, rows first: an array, or a tuple or dict of arrays. With
            probabilities, none are needed.
        budget: a count (int) or a share (float). Equal rows are picked once at most.
        strategy: a strategy's name, or a function that takes traces and returns one score a row.
        labeled: inputs that the model was not trained on, and their labels as class numbers or
            one-hot rows. `auto` and the calibrated strategies learn from them. With probabilities
            for a model, give these rows' probabilities in place of their inputs.
        seed: the same seed gives the same rows.
        aim: what `auto` picks for, "find_errors" or "improve_model".
        teacher: also ask a teacher that learns from `labeled`, as a workspace's rounds do.

    Returns:
        The rows' `indices`, best first, with their `scores` and `reasons`, the `strategy` that
        was really used, and an `explanation`.
    """
    if budget is None and _are_probabilities(model):
        inputs, budget = None, inputs  # select(probabilities, 200)
    budget = check_budget(budget.item() if isinstance(budget, np.generic) else budget)
    _check_settings(aim, seed)
    find_strategy(strategy)
    if _are_probabilities(model):
        model, inputs = None, _matched(model, inputs)
    predictor = adopt(model)
    rows, tracer = predictor.prepare(inputs), Tracer(predictor, strategy)
    known, labels = (None, None) if labeled is None else _read_labeled(predictor, labeled)

    teacher = teacher or strategy == "teacher"
    if teacher and (known is None or model is None or strategy not in LEARNING):
        raise InputError(f"A teacher needs inputs, labeled rows and one of {', '.join(LEARNING)}.")

    with stored(_shards(tracer, rows)) as shards:
        evidence = None
        # A model that is no classifier has no classes to check the labels against.
        if (
            known is not None
            and labels is not None
            and (classes := shards[0].probabilities.shape[1])
        ):
            numbers = _class_numbers(labels, classes)
            if learns(strategy):
                # Imported here, since augmenting brings in pandas and more.
                from deepstate.curation.copies import augmented_copies, copy_groups

                copies = augmented_copies(
                    known, 0 if model is None else copies_for(len(known)), seed
                )
                traces = [tracer(known), *map(tracer, copies)]
                evidence = with_variants(traces, numbers, copy_groups(known, numbers))
        candidates = Candidates(
            shards,
            # Equal probabilities are no sign of equal rows.
            parents=None if model is None else repeats_in(rows),
            hidden=partial(predictor.hidden_states, rows),
            training_hidden=None if known is None else partial(predictor.hidden_states, known),
        )
        advice = None
        if teacher and known is not None and evidence is not None:
            from deepstate.curation.advice import advise

            advice = advise(rows, candidates, known, numbers, traces[0].probabilities, seed)
        picked = choose(
            candidates,
            picks_for(budget, len(rows)),
            strategy=strategy,
            aim=aim,
            labeled=evidence,
            seed=seed,
            traced=tracer.traced,
            advice=advice,
        )
    if len(picked) < budget_count(budget, len(rows)):
        log.warning("Only %d rows are picked: the rest are repeats of them.", len(picked))
    return picked


class Tracer:
    """Traces a model's inputs. If it has no steps and `strategy` needs none, its output will do."""

    def __init__(self, model: Backend | Model, strategy: str | Scorer) -> None:
        self._model, self._strategy = model, strategy
        self.traced = True

    def __call__(self, inputs: Any) -> Traces:
        try:
            return self._trace(inputs)
        except NotAClassifierError:
            if self._strategy != "random":
                raise
            return blank_traces(len(inputs))

    def _trace(self, inputs: Any) -> Traces:
        if self.traced:
            try:
                return self._model.trace(inputs)
            except UntraceableError as error:
                if not is_own(self._strategy) and self._strategy not in UNTRACED:
                    raise
                if learns(self._strategy):
                    log.warning("%s Picking by its final output alone.", error)
                self.traced = False
        return self._model.single_step_traces(inputs)


def learns(strategy: str | Scorer) -> bool:
    """Whether the strategy has a use for the traces of labeled rows."""
    return is_own(strategy) or strategy in LEARNING


def picks_for(budget: int | float, rows: int) -> int:
    if budget > rows:
        log.warning("The budget is %d, but the pool has %d rows. All are picked.", budget, rows)
    return budget_count(budget, rows)


def _are_probabilities(model: Any) -> bool:
    return isinstance(model, list | tuple) or hasattr(model, "__array__")


def _matched(probabilities: Any, inputs: Any) -> Any:
    if hasattr(inputs, "__len__") and len(inputs) != len(probabilities):
        raise InputError(
            f"There are probabilities for {len(probabilities):,} rows, but {len(inputs):,} inputs."
        )
    return probabilities


def _check_settings(aim: object, seed: object) -> None:
    aims = get_args(Aim)
    if aim not in aims:
        raise InputError(
            f'"{aim}" is not an aim.{did_you_mean(str(aim), aims)} Choose {" or ".join(aims)}.'
        )
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"The seed is {seed!r}. Give a whole number, 0 or more.")


def _shards(trace: Callable[[Inputs], Traces], rows: Inputs) -> Iterator[Traces]:
    steps = max(array.shape[1] if array.ndim > 1 else 1 for array in rows.arrays)
    size = max(min(_SHARD_ROWS, _SHARD_STEPS // steps), 1)
    for start in range(0, len(rows), size):
        try:
            yield trace(replace(rows, arrays=[x[start : start + size] for x in rows.arrays]))
        except InputError:
            # A shard's message would count rows from the start of the shard.
            refuse_non_finite(rows)
            raise


def _read_labeled(model: Backend, labeled: Any) -> tuple[Inputs | None, Any]:
    if not isinstance(labeled, tuple | list) or len(labeled) != 2:
        raise InputError("labeled must be a pair: (inputs, labels).")
    try:
        labels = np.atleast_1d(labeled[1])
    except ValueError:
        raise InputError("In labeled, the labels differ in length. Give one class a row.") from None
    if not len(labels):
        return None, None
    try:
        known = model.prepare(labeled[0])
        refuse_non_finite(known)
    except InputError as error:
        raise InputError(f"In labeled: {error}") from None
    if len(labels) != len(known):
        raise InputError(f"labeled has {len(known):,} rows of inputs, but {len(labels):,} labels.")
    return known, labels


def _class_numbers(labels: Any, classes: int) -> Indices:
    if labels.dtype == object:  # pandas's NA cannot even be compared.
        labels = np.where(np.vectorize(np.isscalar)(labels), labels, None)
    if labels.shape[1:] == (classes,) and np.isin(labels, (0, 1)).all():
        labels = np.where(labels.sum(axis=1) == 1, labels.argmax(axis=1), np.nan)
    elif labels.shape[1:] == (1,):
        labels = labels[:, 0]
    valid = np.isin(labels, np.arange(classes))
    if labels.ndim > 1 or not valid.all():
        row = int(np.argmin(valid.reshape(len(labels), -1).all(axis=1)))
        raise InputError(
            f"In labeled, the label of row {row} is {labels.tolist()[row]!r}. The model has "
            f"{classes} classes, so give numbers from 0 to {classes - 1}, or one-hot rows."
        )
    return np.asarray(labels, dtype=np.int64)
