"""The fused path: one XLA loop, for a GPU and for cells and heads that the kernels lack."""
