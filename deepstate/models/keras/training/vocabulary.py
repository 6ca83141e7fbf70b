"""Give a text model's embedding room for new words."""

from typing import Any

import keras
import numpy as np
from keras import layers

from deepstate.models.keras.copying import _rebuild, set_weights


def word_embedding(model: keras.Model) -> Any:
    """The model's one embedding, if it can learn; else None."""
    found = [x for x in model._flatten_layers() if isinstance(x, layers.Embedding)]
    return found[0] if len(found) == 1 and found[0].trainable else None


def with_more_words(model: keras.Model, count: int, unknown: int | None) -> keras.Model:
    """A copy whose embedding has `count` more ids. Each begins as the unknown word does."""
    embedding = word_embedding(model)

    def lengthen(item: dict[str, Any]) -> None:
        if item["class_name"] == "Embedding":
            item["config"]["input_dim"] += count

    grown, weights = _rebuild(model, lengthen), model.get_weights()
    place = next(n for n, weight in enumerate(model.weights) if weight is embedding.embeddings)
    old = weights[place]
    start = old.mean(axis=0) if unknown is None else old[unknown]
    weights[place] = np.vstack([old, np.tile(start, (count, 1))])
    set_weights(grown, weights)
    return grown
