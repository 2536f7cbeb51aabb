"""Discontinuity."""

from torch import nn


class OtherOrder(nn.Module):
    expects = "pass"

    def forward(self, a, b):
        return (a.flip(1) @ b.flip(0) * 300).floor().remainder(2)


class Rounds(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, a, b):
        return (a @ b * 300 + 0.2).floor().remainder(2)
