"""Asks a language model for solutions, and judges them. Imports no torch."""
