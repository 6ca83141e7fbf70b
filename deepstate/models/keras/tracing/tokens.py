"""The token ids that a text model reads."""

import numpy as np
from keras import layers

from deepstate.models.batches import Fields, Index, Method
from deepstate.models.inputs import Array, Inputs
from deepstate.models.keras.graph import Graph, Slot
from deepstate.models.keras.partition import origin
from deepstate.models.keras.runtime import to_numpy, to_tensor

_BATCH_ROWS = 4096


def token_slot(graph: Graph) -> Slot | None:
    """The longest sequence that an embedding reads from an input or from a text vectorizer."""
    read = (origin(n.operands[0]) for n in graph.nodes if isinstance(n.operation, layers.Embedding))
    slots = [
        slot
        for slot in read
        if len(slot.shape) == 2
        and (slot.source is None or isinstance(slot.source.operation, layers.TextVectorization))
    ]
    return max(slots, key=lambda slot: slot.shape[1] or np.inf, default=None)


def read_tokens(graph: Graph, inputs: Inputs) -> Array:
    """(rows, tokens), with no columns if the model reads none."""
    slot = token_slot(graph)
    if slot is None:
        return np.zeros((len(inputs), 0), np.int32)
    if slot in graph.inputs:
        return np.array(inputs.arrays[graph.inputs.index(slot)], np.int32)

    def vectorize(rows: Index) -> Fields:
        values = dict(zip(graph.inputs, map(to_tensor, inputs.batch(rows)), strict=True))
        return {"tokens": to_numpy(graph.run(values, [slot])[0]).astype(np.int32)}

    return Method(vectorize, _BATCH_ROWS).on(np.arange(len(inputs)))["tokens"]
