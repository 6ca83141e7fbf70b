"""What the labels and the guesses say of a model and its data. Nothing here knows a file."""
