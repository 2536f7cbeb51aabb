"""A log-softmax of long rows."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.log_softmax(1)


def get_inputs():
    return [torch.rand(4, 100_000)]


def get_init_inputs():
    return []
