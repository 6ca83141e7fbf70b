"""PyTorch modules: open, trace, train and export them. Only this package knows PyTorch."""
