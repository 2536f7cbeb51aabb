"""SwiGLU in one pass. Forward only."""

import torch
import triton
import triton.language as tl
from torch import nn

BLOCK = 2048
WARPS = 8


@triton.jit
def gate_rows(x, out, width, block: tl.constexpr):
    blocks_in_row = tl.cdiv(width, block)
    row = (tl.program_id(0) // blocks_in_row).to(tl.int64)
    columns = tl.program_id(0) % blocks_in_row * block + tl.arange(0, block)
    inside = columns < width
    gate = tl.load(x + 2 * row * width + columns, inside).to(tl.float32)
    up = tl.load(x + (2 * row + 1) * width + columns, inside).to(tl.float32)
    tl.store(out + row * width + columns, gate * tl.sigmoid(gate) * up, inside)


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        assert x.shape[-1] % 2 == 0, "the rows of x must have two equal halves"
        width = x.shape[-1] // 2
        out = x.new_empty(*x.shape[:-1], width)
        blocks = out.numel() // width * triton.cdiv(width, BLOCK)
        gate_rows[(blocks,)](x.contiguous(), out, width, BLOCK, num_warps=WARPS)
        return out
