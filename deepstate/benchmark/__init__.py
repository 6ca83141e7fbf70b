"""Comparisons of strategies, for `deepstate compare` and for the benchmark in `perf/`."""
