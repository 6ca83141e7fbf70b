"""Opening, saving and exporting Keras models."""
