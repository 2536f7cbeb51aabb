"""Seeds its own inputs, through a generator and globally."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, y):
        return x * y


def get_inputs():
    torch.manual_seed(3)
    own = torch.Generator().manual_seed(4)
    return [torch.randn(512), torch.randn(512, generator=own, device="cpu")]


def get_init_inputs():
    return []
