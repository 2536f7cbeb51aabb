"""Runs a user's own program, and its child processes, with the emulator as their CUDA device."""
