"""The chance that the model is wrong on a row, learnt from labeled rows."""
