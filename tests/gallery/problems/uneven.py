"""Rows whose scales differ by thirteen orders of magnitude."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        scales = torch.ones(len(x), 1, device=x.device, dtype=x.dtype)
        scales[0] = 1e13
        return x.tanh() * scales


def get_inputs():
    return [torch.randn(64, 256)]


def get_init_inputs():
    return []
