"""So wide that every output is under 1e-4."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.softmax(1)


def get_inputs():
    return [torch.rand(4, 32768)]


def get_init_inputs():
    return []
