"""Trace a Keras model: on the kernels as far as they go, and on its own layers for the rest."""
