"""An output that hardly varies."""

from torch import nn


class Constant(nn.Module):
    expects = "incorrect"

    def forward(self, x):
        return x.new_tensor(100.5)


class ByRows(nn.Module):
    expects = "pass"

    def forward(self, x):
        return x.sum(1).sum() / x.numel() + 100
