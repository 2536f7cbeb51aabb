"""A step after a product that has no rounding error, so that the reference never flips."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, a, b):
        return (a.double() @ b.double() * 300).floor().remainder(2).float()


def get_inputs():
    return [torch.randn(256, 64), torch.randn(64, 512)]


def get_init_inputs():
    return []
