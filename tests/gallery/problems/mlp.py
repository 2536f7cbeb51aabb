"""Two layers, and a gain that starts at 1."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(32, 64)
        self.second = nn.Linear(64, 16)
        self.gain = nn.Parameter(torch.ones(16))

    def forward(self, x):
        return self.second(self.first(x).tanh()) * self.gain


def get_inputs():
    return [torch.randn(24, 32)]


def get_init_inputs():
    return []
