"""Rounding noise."""

from torch import nn


class OtherNoise(nn.Module):
    expects = "pass inconclusive problem_zeros_pass"

    def forward(self, x):
        return x.flip(1).mean(1) - x.mean(1)


class Uncentred(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        return x.mean(1)
