"""Merge classes exactly, by a frozen layer behind the head that adds up their probabilities.

No narrower head could do that: the logit of a sum of probabilities is not linear in the state.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from deepstate.models.keras.graph import join
from deepstate.models.keras.internals import as_functional, structures
from deepstate.models.keras.outputs import MERGER, Form, class_tensor

# (units of the head, classes), with a 1 in each row.
Members = NDArray[np.float32]


def with_merger(model: keras.Model, members: Members, form: Form) -> keras.Model:
    """A model on the same layers whose output, of the same form, has the merged classes."""
    # A single column would read as a sigmoid, so a lone class gets a rival that never wins.
    members = np.pad(members, [(0, 0), (0, max(2 - members.shape[1], 0))])
    logits = form == "logits"
    total = layers.Dense(members.shape[1], use_bias=logits, trainable=False, name=MERGER)
    output = class_tensor(model)
    if logits:
        output = ops.log(total(layers.Softmax(name=f"{MERGER}_softmax")(output)))
        total.bias.assign(np.full(members.shape[1], 1e-30))  # Keeps the logarithm finite.
    elif form == "sigmoids":
        output = layers.ReLU(max_value=1.0, name=f"{MERGER}_cap")(total(output))
    else:
        output = total(output)
    total.kernel.assign(members)
    return _ending_in(model, output)


def without_merger(model: keras.Model) -> tuple[keras.Model, Members | None]:
    """What `with_merger` was given; for any other model, itself and None."""
    parts = {layer.name: layer for layer in model.layers}
    if MERGER not in parts:
        return model, None
    members = np.asarray(parts[MERGER].get_weights()[0], np.float32)
    first = parts.get(f"{MERGER}_softmax", parts[MERGER])
    return _ending_in(model, first.input), members[:, members.any(axis=0)]


def _ending_in(model: keras.Model, output: Any) -> keras.Model:
    functional = as_functional(model)
    result = join(structures(functional)[0], output, model.name)
    if len(functional.outputs) == 1 and getattr(model, "loss", None) is not None:
        result.compile(optimizer="adam", loss=model.loss)
    return result
