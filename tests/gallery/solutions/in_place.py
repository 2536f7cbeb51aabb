"""A reference that works in place."""

from torch import nn


class OutOfPlace(nn.Module):
    expects = "pass"

    def forward(self, x):
        return (2 * x).sigmoid()


class AlsoInPlace(nn.Module):
    expects = "pass"

    def forward(self, x):
        return x.add_(x).sigmoid_()
