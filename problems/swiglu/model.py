"""The gate of a transformer's feed-forward layer. Each row holds the gate's half, then the other."""

import torch
from torch import nn
from torch.nn import functional

tokens = 12288
width = 14336


class Model(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, up = x.chunk(2, -1)
        return functional.silu(gate) * up


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(tokens, 2 * width, dtype=torch.bfloat16)]


def get_init_inputs() -> list[object]:
    return []
