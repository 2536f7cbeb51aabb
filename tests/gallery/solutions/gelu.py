"""Near misses."""

from torch import nn


class OneInAMillion(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        out = nn.functional.gelu(x)
        out[517, 333] += 0.01
        return out


class Tanh(nn.Module):
    expects = "incorrect imprecise"

    def forward(self, x):
        return nn.functional.gelu(x, approximate="tanh")
