"""Returns a NumPy array and a complex number."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.cumsum(0).cpu().numpy()[::-1], complex(x[0], x[1])


def get_inputs():
    return [torch.randn(300)]


def get_init_inputs():
    return []
