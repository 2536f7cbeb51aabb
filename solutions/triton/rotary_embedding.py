"""Rotary position embedding, with one program for each token's queries and keys. Forward only."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def rotate_heads(x, out, token, cos, sin, heads: tl.constexpr, half: tl.constexpr, down: tl.constexpr):
    head, column = tl.arange(0, down)[:, None], tl.arange(0, cos.shape[0])[None, :]
    places, inside = (token * heads + head) * 2 * half + column, (head < heads) & (column < half)
    first = tl.load(x + places, inside).to(tl.float32)
    second = tl.load(x + places + half, inside).to(tl.float32)
    tl.store(out + places, first * cos[None, :] - second * sin[None, :], inside)
    tl.store(out + places + half, second * cos[None, :] + first * sin[None, :], inside)


@triton.jit
def rotate_tokens(
    q,
    k,
    new_q,
    new_k,
    positions,
    cos_table,
    sin_table,
    length: tl.constexpr,
    q_heads: tl.constexpr,
    k_heads: tl.constexpr,
    half: tl.constexpr,
    q_down: tl.constexpr,
    k_down: tl.constexpr,
    across: tl.constexpr,
):
    token, columns = tl.program_id(0).to(tl.int64), tl.arange(0, across)
    position = tl.load(positions + token)
    # As in torch's indexing.
    angles = tl.where(position < 0, position + length, position) * half + columns
    cos, sin = tl.load(cos_table + angles, columns < half), tl.load(sin_table + angles, columns < half)
    rotate_heads(q, new_q, token, cos, sin, q_heads, half, q_down)
    rotate_heads(k, new_k, token, cos, sin, k_heads, half, k_down)


class ModelNew(nn.Module):
    def __init__(self, head_dim: int, max_position: int, base: float = 10000.0) -> None:
        super().__init__()
        angles = torch.outer(torch.arange(max_position), base ** (-torch.arange(0, head_dim, 2) / head_dim))
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(
        self, q: torch.Tensor, k: torch.Tensor, positions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        length, half = self.cos.shape
        assert positions.shape == q.shape[:1] == k.shape[:1], "each token needs a position"
        assert q.shape[2:] == k.shape[2:] == (2 * half,), "q and k must be [tokens, heads, head_dim]"
        q, k = q.contiguous(), k.contiguous()
        new_q, new_k = torch.empty_like(q), torch.empty_like(k)
        sizes = q.shape[1], k.shape[1], half
        tensors = q, k, new_q, new_k, positions.contiguous(), self.cos, self.sin
        rotate_tokens[(len(q),)](*tensors, length, *sizes, *map(triton.next_power_of_2, sizes))
        return new_q, new_k
