"""Fixed features of rows, on which a teacher learns in seconds what the model needs minutes for."""
