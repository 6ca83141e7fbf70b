"""What a workspace knows of its models on the pool. It needs NumPy and no model."""
