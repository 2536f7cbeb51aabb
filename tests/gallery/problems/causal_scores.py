"""Attention scores with a causal mask of the lowest float."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, q, k):
        scores = q @ k.T / 4
        return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, torch.finfo(scores.dtype).min)


def get_inputs():
    return [torch.randn(96, 16), torch.randn(96, 16)]


def get_init_inputs():
    return []
