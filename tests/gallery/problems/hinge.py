"""Labels of plus and minus one."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, labels):
        return (1 - x * labels).clamp(min=0).mean()


def get_inputs():
    return [torch.randn(4096), torch.randint(2, (4096,)).float() * 2 - 1]


def get_init_inputs():
    return []
