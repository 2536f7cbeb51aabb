"""Judging in processes of their own, for callers that use many devices or threads. Imports no torch."""
