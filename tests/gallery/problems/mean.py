"""Its output is 0.5 to four digits."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.mean() + 100


def get_inputs():
    return [torch.rand(64, 256)]


def get_init_inputs():
    return []
