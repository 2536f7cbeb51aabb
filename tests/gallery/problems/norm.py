"""A linear layer and a batch norm."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 48)
        self.bn = nn.BatchNorm1d(48)

    def forward(self, x):
        return self.bn(self.linear(x))


def get_inputs():
    return [torch.randn(40, 32)]


def get_init_inputs():
    return [32]
