"""Rebuild in Keras 3 what Keras 2 saved, so that it predicts the same."""
