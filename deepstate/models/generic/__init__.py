"""Models that are known only by running them: PyTorch modules, ONNX graphs and functions."""
