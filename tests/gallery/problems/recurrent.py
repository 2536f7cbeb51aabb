"""Carries a hidden state from call to call."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(16, 16)
        self.register_buffer("hidden", torch.zeros(8, 16))

    def forward(self, x):
        self.hidden = (self.cell(x) + self.hidden / 2).tanh().detach()
        return self.hidden.clone()


def get_inputs():
    return [torch.randn(8, 16)]


def get_init_inputs():
    return []
