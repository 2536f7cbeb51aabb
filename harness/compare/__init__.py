"""Compares two tensors: how far apart they are, how far they may be, and where they differ."""
