"""The fast path on a CPU: a recurrent classifier of any framework, run from its weights."""
