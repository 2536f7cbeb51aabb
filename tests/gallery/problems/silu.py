"""A small elementwise function."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return nn.functional.silu(x)


def get_inputs():
    return [torch.randn(96, 1031)]


def get_init_inputs():
    return []
