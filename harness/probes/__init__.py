"""Probes: calls that the problem didn't declare. On each, a solution must be right or refuse."""
