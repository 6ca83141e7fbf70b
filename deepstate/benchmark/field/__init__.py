"""Whole rounds in memory, on a pool whose labels are known: `compare --pool` and the scenarios."""
