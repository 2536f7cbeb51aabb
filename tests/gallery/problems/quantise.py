"""Rounds to int8, where -1 has the bits of the poison."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.round().to(torch.int8)


def get_inputs():
    return [2 * torch.randn(2048)]


def get_init_inputs():
    return []
