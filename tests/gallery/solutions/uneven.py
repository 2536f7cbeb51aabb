"""Errors far below the RMS."""

from torch import nn


class SmallRowWrong(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        out = x.tanh()
        out[0] *= 1e13
        out[40] = 0
        return out
