"""Every element that flips must be excused on its own."""

from torch import nn


class InFloats(nn.Module):
    expects = "pass"

    def forward(self, a, b):
        return (a @ b * 300).floor().remainder(2)


class OneWrongElement(InFloats):
    expects = "incorrect value_mismatch"

    def forward(self, a, b):
        out = super().forward(a, b)
        out[-1, -1] = 1 - out[-1, -1]
        return out
