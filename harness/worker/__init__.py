"""The disposable process that runs one model, and the protocol by which a judge directs it."""
