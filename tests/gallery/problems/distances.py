"""Large squared distances, whose diagonal is only rounding noise."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        norms = x.square().sum(1)
        return norms[:, None] + norms - 2 * x @ x.T


def get_inputs():
    return [10 * torch.randn(64, 256)]


def get_init_inputs():
    return []
