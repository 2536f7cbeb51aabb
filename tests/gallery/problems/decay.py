"""A recurrence that stays bounded only while its rates are positive."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, rate):
        state = torch.zeros_like(x[0]).float()
        for value, step in zip(x.float(), rate.float(), strict=True):
            state = state + step * (value - state)
        return state.bfloat16()


def get_inputs():
    return [torch.randn(64, 300).bfloat16(), torch.rand(64, 300).bfloat16()]


def get_init_inputs():
    return []
