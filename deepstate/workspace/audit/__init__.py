"""Lineage, and the check that nothing has changed."""
