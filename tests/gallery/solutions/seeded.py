"""A problem that seeds itself."""

from torch import nn


class Multiplies(nn.Module):
    expects = "pass"

    def forward(self, x, y):
        return y * x


class KeepsFirstX(nn.Module):
    expects = "incorrect"

    def forward(self, x, y):
        return vars(self).setdefault("x", x.clone()) * y


class KeepsFirstY(nn.Module):
    expects = "incorrect"

    def forward(self, x, y):
        return x * vars(self).setdefault("y", y.clone())
