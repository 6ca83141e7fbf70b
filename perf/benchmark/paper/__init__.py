"""The DeepState paper's subjects and experiments."""
