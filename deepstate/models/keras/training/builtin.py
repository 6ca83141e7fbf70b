"""The built-in recurrent classifiers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import initializers, layers
from numpy.typing import NDArray

from deepstate.models.keras.runtime import hush_mask_warning
from deepstate.models.options import Architecture


def build_model(
    *,
    input_shape: Sequence[int | None],
    classes: int,
    architecture: Architecture = "lstm",
    units: int = 128,
    dense: int = 0,
    dropout: float = 0.0,
    vocabulary_size: int | None = None,
    embedding_width: int = 64,
    embeddings: NDArray[Any] | None = None,
    pooled: bool = False,
    mask: bool = True,
    mask_value: float | None = None,
    multi_label: bool = False,
    seed: int = 0,
) -> keras.Model:
    """A recurrent layer under a softmax head. The same seed gives the same weights.

    Args:
        input_shape: (steps, features), or (steps,) for token ids.
        dense: width of a ReLU layer before the softmax; 0 for none.
        vocabulary_size: count of token ids, for an embedding that is learnt.
        embeddings: (tokens, width), a frozen embedding in its place.
        pooled: read the steps in both directions, and give the head the mean of the outputs.
        mask: whether token 0 is masked as padding.
        mask_value: for features, the value that fills a padded step.
        multi_label: end in a sigmoid for each class, in place of the softmax.
    """
    hush_mask_warning()
    seeds = iter(np.random.default_rng(seed).integers(2**31 - 1, size=16).tolist())

    def glorot() -> Any:
        return initializers.GlorotUniform(seed=next(seeds))

    def recurrent(name: str, go_backwards: bool = False) -> Any:
        return (layers.GRU if architecture == "gru" else layers.LSTM)(
            units,
            kernel_initializer=glorot(),
            recurrent_initializer=initializers.Orthogonal(seed=next(seeds)),
            go_backwards=go_backwards,
            return_sequences=pooled,
            name=name,
        )

    tokens = embeddings is not None or vocabulary_size is not None
    x = inputs = keras.Input(tuple(input_shape), dtype="int32" if tokens else "float32", name="x")
    if tokens:
        shape = (vocabulary_size, embedding_width) if embeddings is None else embeddings.shape
        embedding = layers.Embedding(
            *shape,
            embeddings_initializer=initializers.RandomUniform(seed=next(seeds)),
            mask_zero=mask,
            trainable=embeddings is None,
            name="embedding",
        )
        x = embedding(x)
        if embeddings is not None:
            embedding.set_weights([embeddings])
        if dropout and (pooled or embeddings is None):
            x = layers.Dropout(dropout, seed=next(seeds), name="embedding_dropout")(x)
    elif mask_value is not None:
        x = layers.Masking(mask_value, name="masking")(x)

    if architecture == "bilstm" or pooled:
        backward = recurrent("backward", go_backwards=True)
        x = layers.Bidirectional(recurrent("forward"), backward_layer=backward, name="both")(x)
    else:
        x = recurrent(architecture)(x)
    if pooled:  # Keras drops the mask behind a recurrent layer.
        real = keras.ops.not_equal(inputs, 0) if tokens and mask else None
        x = layers.GlobalAveragePooling1D(name="mean")(x, mask=real)

    if dense:
        x = layers.Dense(dense, activation="relu", kernel_initializer=glorot(), name="dense")(x)
    if dropout:
        x = layers.Dropout(dropout, seed=next(seeds), name="dropout")(x)
    # Most rows lack most classes, which a sigmoid would otherwise spend its first steps on.
    bias = initializers.Constant(-float(np.log(classes))) if multi_label else "zeros"
    end = "sigmoid" if multi_label else "softmax"
    outputs = layers.Dense(classes, end, True, glorot(), bias, name="classes")(x)
    return keras.Model(inputs, outputs, name=f"{architecture}_classifier")
