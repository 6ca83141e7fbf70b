"""Building and training Keras models."""
