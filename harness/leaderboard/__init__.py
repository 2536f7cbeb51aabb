"""Ranks authors from stored results. Imports no torch."""
