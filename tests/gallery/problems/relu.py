"""Drawn from [0, 1), where it is a copy."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.relu()


def get_inputs():
    return [torch.rand(64, 1001)]


def get_init_inputs():
    return []
