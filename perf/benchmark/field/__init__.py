"""Whole rounds on scenarios of real traffic."""
