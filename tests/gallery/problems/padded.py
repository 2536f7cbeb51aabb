"""Writes only the first columns of a padded output."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        out = x.new_empty(len(x), 64)
        out[:, :50] = x.exp()
        return out


def get_inputs():
    return [torch.randn(40, 50)]


def get_init_inputs():
    return []
