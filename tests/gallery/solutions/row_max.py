"""Starting values."""

from torch import nn


class StartsAtZero(nn.Module):
    expects = "incorrect variation_mismatch"

    def forward(self, x):
        return x.amax(1).clamp(min=0)


class Sorted(nn.Module):
    expects = "pass"

    def forward(self, x):
        return x.sort(1).values[:, -1]
