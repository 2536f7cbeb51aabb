"""Judges a repository's solutions for CI."""
