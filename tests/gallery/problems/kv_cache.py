"""Stores one step's keys in a cache, and returns nothing."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, cache, keys, step):
        cache[:, step] = keys


def get_inputs():
    return [torch.randn(8, 128, 32).half(), torch.randn(8, 1, 32).half(), torch.randint(1, 127, (1,))]


def get_init_inputs():
    return []
