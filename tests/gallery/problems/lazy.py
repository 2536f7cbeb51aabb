"""A convolution that gets its weights at its first call."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.LazyConv1d(8, 3)

    def forward(self, x):
        return self.conv(x).tanh()


def get_inputs():
    return [torch.randn(4, 6, 50)]


def get_init_inputs():
    return []
