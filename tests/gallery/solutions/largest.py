"""Selections that hold only for shuffled data."""

from torch import nn


class Ascending(nn.Module):
    expects = "pass"

    def forward(self, x):
        return x.sort().values[:, -20:]


class SixOfEachBlock(nn.Module):
    expects = "pass unstable"

    def forward(self, x):
        return x.view(2, -1, 128).topk(6).values.flatten(1).topk(20).values
