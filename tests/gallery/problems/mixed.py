"""Integer, boolean and plain inputs; nested outputs; infinities."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, table, rows, keep, factor):
        picked = table[rows] * factor
        return {"masked": picked.masked_fill(~keep, -torch.inf), "more": (picked.argmax(1), [len(rows)])}


def get_inputs():
    return [torch.randn(50, 32), torch.randint(50, (20,)), torch.rand(20, 32) > 0.3, 2.5]


def get_init_inputs():
    return []
