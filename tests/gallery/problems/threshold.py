"""A step, which rounding can put on either side."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, a, b):
        return (a @ b * 300).floor().remainder(2)


def get_inputs():
    return [torch.randn(256, 64), torch.randn(64, 256)]


def get_init_inputs():
    return []
