"""Exact near zero whichever way it is computed."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.var(1)


def get_inputs():
    return [torch.randn(64, 2048)]


def get_init_inputs():
    return []
