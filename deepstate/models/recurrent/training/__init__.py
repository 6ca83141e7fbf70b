"""Train a recurrent classifier of a common shape on a CPU, with no framework and no padding."""
