"""What a network's signature does not say of how it is fed, found by running it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from deepstate.errors import InputError
from deepstate.models.generic import padding
from deepstate.models.generic.engine import Batch, Engine
from deepstate.models.inputs import Array, Inputs

Scores = Callable[[Batch], Array]

# As in PyTorch's key_padding_mask, and the attention_mask of transformers.
_TELLING_NAME = re.compile("padding_mask|attention_mask")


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


def with_masks_settled(
    roles: dict[str, str], inputs: Inputs, start: Callable[[Batch], Engine]
) -> dict[str, str]:
    """The roles, with each mask the way round in which the network passes over the padding.

    Raises:
        InputError: if neither the network nor the mask's name shows which way that is.
    """
    probe, settled = _mostly_padding(inputs, roles), dict(roles)
    for name in [name for name, role in roles.items() if role != "lengths"]:
        effects = {
            role: _effect_of_padding(start, padding.with_derived(probe, settled | {name: role}))
            for role in ("mask", "padding")
        }
        best, other = sorted(effects, key=effects.__getitem__)
        if effects[best] < effects[other] / 3 and effects[other] > 1e-5:
            settled[name] = best
        elif 1e-5 < effects[best] < np.inf and not _TELLING_NAME.search(name):
            raise InputError(
                f"The model does not show whether its mask, {name}, is true on the real steps or "
                "on the padding. Give the mask with the inputs, as it was made in training; in a "
                "workspace, return both from `model.preprocess`."
            )
    return settled


def _mostly_padding(inputs: Inputs, roles: dict[str, str]) -> Inputs:
    """A few rows with real steps in their first third. Every mask and length is left out."""
    real = padding.filled_steps(inputs)
    rows, width = np.argsort(-real.sum(axis=1), kind="stable")[:8], max(real.shape[1], 3)
    steps = np.array([np.resize(np.flatnonzero(real[row]), width) for row in rows])
    kept = [n for n, name in enumerate(inputs.names) if name not in roles]
    arrays = [
        x[rows[:, None], steps] if x.shape[:2] == real.shape else x[rows]
        for x in (inputs.arrays[n] for n in kept)
    ]
    names, dtypes = tuple(inputs.names[n] for n in kept), [inputs.dtypes[n] for n in kept]
    probe = replace(inputs, arrays=arrays, names=names, dtypes=dtypes)
    fill = inputs.padding_id if padding.reads_tokens(inputs) else 0
    padding.main_input(probe)[:, width // 3 :] = fill
    return probe


def _effect_of_padding(start: Callable[[Batch], Engine], probe: Inputs) -> float:
    """How far the scores move with the padded steps of the input, or of the recurrent outputs.

    The less of the two counts, since a mask may act before the recurrent layers or behind them.
    """
    batch = dict(zip(probe.names, probe.batch(slice(None)), strict=True))
    try:
        engine = start(batch)
        batch = _take(batch, np.resize(np.arange(len(probe)), engine.rows or len(probe)))
        run = engine.run(batch)
    except Exception:  # noqa: BLE001 - with the wrong mask, the user's model may raise anything
        return np.inf
    if not np.isfinite(run.scores).all():
        return np.inf
    name, main = next((name, x) for name, x in batch.items() if x.ndim > 1)
    width = main.shape[1]
    filled = main[:, np.arange(width) % (width // 3)]
    effect = _largest(engine.scores(batch | {name: filled}) - run.scores)
    results = {number: layer.result for number, layer in enumerate(run.recurrences)}
    last = results.get(len(results) - 1)
    if last is None or last.y.shape[:2] != (width, len(main)):
        return effect

    def effect_of_outputs(steps: slice) -> float:
        y = last.y.copy()
        y[steps] += 0.5
        moved = results | {len(results) - 1: last._replace(y=y)}
        return _largest(engine.rerun(batch, moved) - run.scores)

    # A head that reads no output but the last is unmoved under either mask, and shows nothing.
    if effect_of_outputs(slice(-1)) < 1e-5:
        return effect
    return min(effect, effect_of_outputs(slice(width // 3, -1)))


def _count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _take(batch: Batch, rows: Array | list[int]) -> Batch:
    return {name: x[rows] for name, x in batch.items()}


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
