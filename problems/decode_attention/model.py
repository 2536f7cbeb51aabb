"""Attention of one new token to a cache of keys and values, which groups of query heads share."""

import torch
from torch import nn
from torch.nn import functional

batch_size = 64
query_heads = 32
key_heads = 8
context = 4096
head_dim = 128


class Model(nn.Module):
    def forward(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def get_inputs() -> list[torch.Tensor]:
    query, cache = (batch_size, query_heads, 1, head_dim), (batch_size, key_heads, context, head_dim)
    return [torch.randn(shape, dtype=torch.bfloat16) for shape in (query, cache, cache)]


def get_init_inputs() -> list[object]:
    return []
