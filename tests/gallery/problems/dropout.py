"""Random in train mode."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout(0.25)

    def forward(self, x):
        return self.dropout(x.tanh())


def get_inputs():
    return [torch.randn(64, 256)]


def get_init_inputs():
    return []
