"""The loop: pick, learn, judge and measure, with no files, Prefect or DVC in it."""
