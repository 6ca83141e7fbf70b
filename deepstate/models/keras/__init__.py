"""Keras models. No other package knows Keras."""
