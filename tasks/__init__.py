"""Prefect tasks: retries, logs, artifacts and notices around the steps of a round."""
