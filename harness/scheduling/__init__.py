"""Decides where and when jobs run, on one machine or on a cluster. Imports no torch."""
