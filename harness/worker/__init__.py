"""The disposable process that runs one model, its protocol, and the judge's clients for it."""
