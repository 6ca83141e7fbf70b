"""One module a stage: files in, the loop, files out. Runs without Prefect."""
