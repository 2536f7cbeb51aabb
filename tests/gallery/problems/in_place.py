"""Works in its input."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.mul_(2).sigmoid_()


def get_inputs():
    return [torch.randn(64, 256)]


def get_init_inputs():
    return []
