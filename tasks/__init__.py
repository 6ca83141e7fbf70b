"""Prefect tasks: retries, logs and artifacts around the steps of a round."""
