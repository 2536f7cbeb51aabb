"""Watches a program's modules, and writes problems for the costliest."""
