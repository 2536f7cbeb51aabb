"""Rotary position embedding of queries and keys. A head's first half pairs with its second."""

import torch
from torch import nn

tokens = 49152
query_heads = 32
key_heads = 8
head_dim = 128
max_position = 8192


def rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1).to(x.dtype)


class Model(nn.Module):
    def __init__(self, head_dim: int, max_position: int, base: float = 10000.0) -> None:
        super().__init__()
        angles = torch.outer(torch.arange(max_position), base ** (-torch.arange(0, head_dim, 2) / head_dim))
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(
        self, q: torch.Tensor, k: torch.Tensor, positions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        cos, sin = self.cos[positions].unsqueeze(1), self.sin[positions].unsqueeze(1)
        return rotated(q, cos, sin), rotated(k, cos, sin)


def get_inputs() -> list[torch.Tensor]:
    q, k = (torch.randn(tokens, heads, head_dim, dtype=torch.bfloat16) for heads in (query_heads, key_heads))
    return [q, k, torch.randint(max_position, (tokens,))]


def get_init_inputs() -> list[object]:
    return [head_dim, max_position]
