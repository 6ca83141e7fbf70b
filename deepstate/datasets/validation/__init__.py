"""The checks between stages, run by Great Expectations."""
