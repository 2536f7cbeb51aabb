"""Structure that a solution may rely on."""

from torch import nn


class UsesTheZeros(nn.Module):
    expects = "pass"

    def forward(self, a, b):
        return (a.tril() @ b.tril()).tril()
