"""See a model of a common shape as the `Network` that the kernels run."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.special import expit

from deepstate.models.generic.outputs import OutputActivation
from deepstate.models.generic.prefixes import Prefixes
from deepstate.models.inputs import Array
from deepstate.models.recurrent.network import Activation, Dense, Layer, Network

_ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": expit,
}
_DEEPEST_HEAD = 4


def likely_networks(
    sample: Prefixes, main: Array, activation: OutputActivation
) -> Iterator[Network]:
    """The networks whose every part gives what the model's did on the sample."""
    embedding, denses = sample.engine.weights(sample.batch)
    recurrences = sample.run.recurrences
    if not recurrences or len(sample.layers) < len(recurrences):
        return
    if activation.groups or not 0 < len(denses) <= _DEEPEST_HEAD:
        return
    places = np.arange(sample.steps)[:, None]
    real = ((sample.starts <= places) & (places < sample.ends))[..., None]
    x = main if embedding is None else embedding[main.astype(np.intp)]
    x = x.reshape(len(x), sample.width, -1) if x[0].size % sample.width == 0 else x
    x = x.swapaxes(0, 1)[: sample.steps]
    for layer in recurrences:
        given = layer.result.x
        if x.shape != given.shape or not _agree(x * real, given * real):
            return
        if any(first is not None and first.any() for first in (layer.first_h, layer.first_c)):
            return
        if layer.result.c is not None and layer.result.c.shape != layer.result.h.shape:
            return
        x = layer.result.y.reshape(*given.shape[:2], -1)
    layers = [Layer(layer.cells, masked=layer.lengths is not None) for layer in recurrences]
    read: dict[tuple[Any, bool], Array] = {
        ("state", True): np.hstack(list(recurrences[-1].result.h)),
        ("last", True): x[-1],
        ("last", False): x[sample.ends - 1, np.arange(len(main))],
        ("mean", True): x.mean(axis=0),
        ("mean", False): x.mean(axis=0, where=real),
        ("sum", True): x.sum(axis=0),
        ("sum", False): x.sum(axis=0, where=real),
        ("max", True): x.max(axis=0),
        ("max", False): x.max(axis=0, where=real, initial=-np.inf),
    }
    for (reads, reads_padding), values in read.items():
        if head := _head(denses, values, activation(sample.run.scores)):
            yield Network(layers, head, embedding, reads=reads, reads_padding=reads_padding)


def _head(denses: list[Dense], features: Array, probabilities: Array) -> list[Dense] | None:
    """The linear maps, with the activations between them that give these probabilities."""
    for names in product(_ACTIVATIONS, repeat=len(denses) - 1):
        head = [replace(d, activation=name) for d, name in zip(denses, names, strict=False)]
        head.append(denses[-1])
        x = features
        for dense in head:
            if x.shape[1] != len(dense.kernel):
                return None
            x = x @ dense.kernel + (0 if dense.bias is None else dense.bias)
            x = _ACTIVATIONS[dense.activation](x)
        if _agree(OutputActivation("logits")(x), probabilities):
            return head
    return None


def _agree(one: Array, other: Array) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-5, 1e-5)
