"""Which of a model's inputs hold its steps, and which of those steps are padding."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from deepstate.models.generic.engine import Batch
from deepstate.models.inputs import Array, Inputs

_LENGTHS = re.compile(r"len|^(l|ls|n|sizes?)$", re.IGNORECASE)
_MASK = re.compile("mask", re.IGNORECASE)


def role_of(name: str) -> str | None:
    """What an input's name says of it: "lengths", "mask", or "padding" for a mask's opposite.

    A name does not settle which way round a mask is: `probing.with_masks_settled` does.
    """
    if _MASK.search(name):
        return "padding" if "pad" in name.lower() else "mask"
    return "lengths" if _LENGTHS.search(name) else None


def main_input(inputs: Inputs) -> Array:
    """The array that holds the steps: the first, unless that is one number a row."""
    return next((array for array in inputs.arrays if array.ndim > 1), inputs.arrays[0])


def reads_tokens(inputs: Inputs) -> bool:
    return inputs.tokens and main_input(inputs).ndim == 2


def filled_steps(inputs: Inputs) -> Array:
    """(rows, steps): the steps that hold something else than padding."""
    main = main_input(inputs)
    values = main.reshape(*main.shape[:2], -1)
    filled: Array = (values != (inputs.padding_id if reads_tokens(inputs) else 0)).any(axis=2)
    return filled


def real_steps(inputs: Inputs) -> Array | None:
    """(rows, steps) by the mask among the inputs, whichever way round, or else by the token ids."""
    for name, x in zip(inputs.names, inputs.arrays, strict=True):
        if role_of(name) in ("mask", "padding") and x.shape == main_input(inputs).shape[:2]:
            mask: Array = x != 0
            filled = filled_steps(inputs)
            if filled.all():  # Every row has a real step, and the longest has no other.
                return mask if mask.any(axis=1).mean() >= (~mask).any(axis=1).mean() else ~mask
            return mask if np.mean(mask == filled) >= 0.5 else ~mask
    return filled_steps(inputs) if reads_tokens(inputs) else None


def span(real: Array) -> tuple[Array, Array]:
    """Each row's first real step, and the one behind its last. An empty row has its first step."""
    ends = real.shape[1] - real[:, ::-1].argmax(axis=1)
    return real.argmax(axis=1), np.where(real.any(axis=1), ends, 1)


def with_derived(inputs: Inputs, wanted: Mapping[str, str]) -> Inputs:
    """Add the inputs in `wanted`, a mapping from names to roles, as the padding shows them."""
    missing = [name for name in wanted if name not in inputs.names]
    if not missing or main_input(inputs).ndim < 2:
        return inputs
    filled = filled_steps(inputs)
    filled[~filled.any(axis=1), 0] = True
    by_role = {"lengths": span(filled)[1], "mask": filled, "padding": ~filled}
    added = [by_role[wanted[name]] for name in missing]
    return replace(
        inputs,
        arrays=[*inputs.arrays, *added],
        dtypes=[*inputs.dtypes, *(array.dtype for array in added)],
        names=(*inputs.names, *missing),
    )


def token_ids(inputs: Inputs) -> Array:
    """`Traces.tokens`, where 0 pads: a model's other padding id changes places with it."""
    if not reads_tokens(inputs):
        return np.zeros((len(inputs), 0), np.int32)
    ids, padding = main_input(inputs), inputs.padding_id
    return np.where(ids == padding, 0, np.where(ids == 0, padding, ids)).astype(np.int32)


def cut(batch: Batch, steps: int, kept: slice, lengths: str | None) -> Batch:
    """The batch as if its rows, of `steps` steps, had only those in `kept`."""
    short = {name: x[:, kept] if x.shape[1:2] == (steps,) else x for name, x in batch.items()}
    if lengths:
        short[lengths] = np.minimum(batch[lengths], kept.stop - kept.start)
    return short


def shifted(batch: Batch, steps: int, count: int) -> Batch:
    """The batch with the first `count` of its `steps` steps moved to the end, behind zeros."""
    return {
        name: np.hstack([np.zeros_like(x[:, count:]), x[:, :count]])
        if x.shape[1:2] == (steps,)
        else x
        for name, x in batch.items()
    }


def rows_first(arrays: list[Array]) -> list[Array]:
    """Turn the arrays that have their rows on the second axis, where the others show that."""
    counts = {len(array) for array in arrays}
    if len(counts) == 1:
        return arrays
    # A vector has one number a row. Without one, the first array counts the rows.
    rows = next((len(array) for array in arrays if array.ndim == 1), len(arrays[0]))
    return [x.swapaxes(0, 1) if len(x) != rows and x.shape[1:2] == (rows,) else x for x in arrays]
