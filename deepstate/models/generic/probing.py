"""What a network's signature does not say of how it is fed, found by running it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepstate.errors import InputError
from deepstate.models.generic import padding
from deepstate.models.generic.engine import Batch, Engine
from deepstate.models.inputs import Array, Inputs

Scores = Callable[[Batch], Array]

# As in PyTorch's key_padding_mask, and the attention_mask of transformers.
_TELLING_NAME = re.compile("padding_mask|attention_mask")
_ROUNDING = 1e-5


def rows_mix(scores: Scores, sample: Batch) -> bool:
    """Whether a row's scores depend on the other rows of its batch. The longest row comes first."""
    own, order = scores(sample), np.arange(_count(sample))
    # A network that draws at random differs from itself.
    tolerance = 1e-4 * (1 + _largest(own)) + 10 * _largest(scores(sample) - own)
    for rows in (np.zeros_like(order), order[::-1]):
        with suppress(RuntimeError):  # Packing may insist on rows that are sorted by length.
            if _largest(scores(_take(sample, rows)) - own[rows]) > tolerance:
                return True
    return False


def require_rows_alone(scores: Scores, sample: Batch) -> None:
    """Refuse a network whose rows mix, unless it answers for one row at a time."""
    refusal = InputError(
        "The model's answer for a row depends on the other rows of its batch, and it gives none "
        "for a row alone. Look for a softmax over dim=0, or a view that needs a transpose first."
    )
    try:
        alone = np.vstack([scores(_take(sample, [row])) for row in range(_count(sample))])
    except Exception as error:
        raise refusal from error
    if alone.shape[1] > 1 and not np.ptp(alone):
        raise refusal


class _Trial(NamedTuple):
    """How much a network heeds the padding under one mask, which may act early or late.

    Attributes:
        late: the padded steps' share in how far the scores move with the recurrent outputs.
        early: how far the scores move with the padded steps of the input.
    """

    scores: Array
    late: float
    early: float


def with_masks_settled(
    roles: dict[str, str], inputs: Inputs, start: Callable[[Batch], Engine]
) -> dict[str, str]:
    """The roles, with each mask the way round in which the network passes over the padding.

    Raises:
        InputError: if neither the network nor the mask's name shows which way that is.
    """
    probe, settled = _mostly_padding(inputs, roles), dict(roles)
    for name in [name for name, role in roles.items() if role != "lengths"]:
        trials = {}
        for role in ("mask", "padding"):
            with suppress(Exception):  # With the wrong mask, the user's model may raise anything.
                trials[role] = _try(start, padding.with_derived(probe, settled | {name: role}))
        if len(trials) < 2:
            settled[name] = next(iter(trials), roles[name])
        elif better := _clearly_better(trials["mask"], trials["padding"]):
            settled[name] = better
        elif not _TELLING_NAME.search(name):
            raise InputError(
                f"The model does not show whether its mask, {name}, is true on the real steps or "
                "on the padding. Give the mask with the inputs, as it was made in training; in a "
                "workspace, return both from `model.preprocess`."
            )
    return settled


def _clearly_better(on_real: _Trial, on_padding: _Trial) -> str | None:
    for one, other in ((on_real.late, on_padding.late), (on_real.early, on_padding.early)):
        if max(one, other) > 3 * min(one, other) + _ROUNDING:
            return "mask" if one < other else "padding"
    unread = _largest(on_real.scores - on_padding.scores) < _ROUNDING
    return "mask" if unread else None


def _mostly_padding(inputs: Inputs, roles: dict[str, str]) -> Inputs:
    """A full row, and a few that end after a third of it. Every mask and length is left out."""
    real = padding.filled_steps(inputs)
    rows = np.resize(np.argsort(-real.sum(axis=1), kind="stable"), 8)
    width = max(real.shape[1], 3)
    steps = np.array([np.resize(np.flatnonzero(real[row]), width) for row in rows])
    kept = [n for n, name in enumerate(inputs.names) if name not in roles]
    arrays = [
        x[rows[:, None], steps] if x.shape[:2] == real.shape else x[rows]
        for x in (inputs.arrays[n] for n in kept)
    ]
    names, dtypes = tuple(inputs.names[n] for n in kept), [inputs.dtypes[n] for n in kept]
    probe = replace(inputs, arrays=arrays, names=names, dtypes=dtypes)
    fill = inputs.padding_id if padding.reads_tokens(inputs) else 0
    padding.main_input(probe)[1:, width // 3 :] = fill
    return probe


def _try(start: Callable[[Batch], Engine], probe: Inputs) -> _Trial:
    """On the short rows. The full one is there for a module that unpacks to the longest row."""
    batch = dict(zip(probe.names, probe.batch(slice(None)), strict=True))
    engine = start(batch)
    size = engine.rows or len(probe)
    rows = np.minimum(np.arange(size) + (size == 1), len(probe) - 1)
    batch, short = _take(batch, rows), rows > 0
    run = engine.run(batch)
    if not np.isfinite(run.scores).all():
        raise FloatingPointError("every step of a row is masked")
    name, main = next((name, x) for name, x in batch.items() if x.ndim > 1)
    width, end = main.shape[1], main.shape[1] // 3
    filled = main[:, np.arange(width) % end]
    early = _largest((engine.scores(batch | {name: filled}) - run.scores)[short])
    if not run.recurrences or run.recurrences[-1].result.y.shape[1] != size:
        return _Trial(run.scores, 1, early)

    def effect_of_outputs(steps: slice) -> float:
        results = [layer.result for layer in run.recurrences]
        y = results[-1].y.copy()
        y[steps] += 0.5
        results[-1] = results[-1]._replace(y=y)
        return _largest((engine.rerun(batch, dict(enumerate(results))) - run.scores)[short])

    # A head may read the last step whatever the mask says.
    real, padded = effect_of_outputs(slice(end)), effect_of_outputs(slice(end, width - 1))
    return _Trial(run.scores, padded / (real + padded) if real > _ROUNDING else 1, early)


def _count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _take(batch: Batch, rows: Array | list[int]) -> Batch:
    return {name: x[rows] for name, x in batch.items()}


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
