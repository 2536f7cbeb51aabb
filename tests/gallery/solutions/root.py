"""Inputs that the reference can't take."""

from torch import nn


class OfTheMagnitude(nn.Module):
    expects = "pass variation_dropped"

    def forward(self, x):
        return x.abs().pow(0.5)
