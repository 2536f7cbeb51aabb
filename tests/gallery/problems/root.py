"""Not defined below zero."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.sqrt()


def get_inputs():
    return [torch.rand(64, 256)]


def get_init_inputs():
    return []
