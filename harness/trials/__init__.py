"""Trials: calls of the reference and a solution on the same inputs, and whether their results agree."""
