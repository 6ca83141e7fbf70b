"""Pretrained sentence encoders, run without PyTorch."""
