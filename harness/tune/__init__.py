"""Judges a solution with each combination of its constants."""
