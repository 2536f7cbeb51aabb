"""Stability."""

from torch import nn


class OnePass(nn.Module):
    expects = "pass unstable"

    def forward(self, x):
        count = x.shape[1]
        return (x.square().sum(1) - x.sum(1).square() / count) / (count - 1)


class Biased(nn.Module):
    expects = "incorrect imprecise"

    def forward(self, x):
        return x.var(1, correction=0)
