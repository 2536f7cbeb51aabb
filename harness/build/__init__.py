"""Turns the sources and flags of a `load_inline` call into a library."""
