"""Prefect flows: a round, the schedule, the demo."""
