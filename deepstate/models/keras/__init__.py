"""Keras models. No other package knows Keras."""

from deepstate._environment import without_tensorflow_chatter

with without_tensorflow_chatter():
    import keras  # noqa: F401
