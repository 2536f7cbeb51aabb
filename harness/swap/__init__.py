"""Puts proven solutions into a live model, in the user's own process."""
