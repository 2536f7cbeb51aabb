"""Judges many solutions, on every GPU of one machine or of a cluster. Imports no torch."""
