"""Lazy layers."""

import torch
from torch import nn


class AlsoLazy(nn.Module):
    expects = "pass"

    def __init__(self):
        super().__init__()
        self.conv = nn.LazyConv1d(8, 3)

    def forward(self, x):
        return torch.tanh(self.conv(x))


class Sized(nn.Module):
    expects = "pass"

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(6, 8, 3)

    def forward(self, x):
        return torch.tanh(self.conv(x))


class NoBias(nn.Module):
    expects = "incorrect value_mismatch"

    def __init__(self):
        super().__init__()
        self.conv = nn.LazyConv1d(8, 3)

    def forward(self, x):
        return (self.conv(x) - self.conv.bias[:, None]).tanh()
