"""The judge's side of a worker: starting one, what it may read, and sending it requests."""
