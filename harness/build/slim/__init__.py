"""Builds over small stand-ins for torch's headers. docs/building.md explains the design."""
