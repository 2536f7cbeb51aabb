"""The 20 largest values of each row, in no set order."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.topk(20, sorted=False).values


def get_inputs():
    return [torch.randn(2, 32768)]


def get_init_inputs():
    return []
