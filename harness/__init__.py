"""Builds, checks and times custom PyTorch kernels against a reference."""

__version__ = "0.1.0"
