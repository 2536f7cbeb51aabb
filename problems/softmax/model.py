"""A softmax over rows as wide as a vocabulary."""

import torch
from torch import nn

rows = 4096
width = 32768


class Model(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.softmax(-1)


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(rows, width)]


def get_init_inputs() -> list[object]:
    return []
