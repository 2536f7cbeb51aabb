"""Measures how much a pass means, by injecting small faults into a solution that passes."""
