"""Its exact answer is zero."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return (x - x.mean(1, keepdim=True)).mean(1)


def get_inputs():
    return [torch.randn(512, 300)]


def get_init_inputs():
    return []
