"""The labeling page: who gets which row, what they see of it, and the server."""
