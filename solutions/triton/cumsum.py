"""The running sum, with one program that walks along each row. Forward only."""

import torch
import triton
import triton.language as tl
from torch import nn

BLOCK = 4096


@triton.jit
def scan_rows(x, out, width, block: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * width
    carry = 0.0
    for first in range(0, width, block):
        columns = first + tl.arange(0, block)
        values = tl.load(x + start + columns, columns < width, 0.0)
        tl.store(out + start + columns, carry + tl.cumsum(values), columns < width)
        carry += tl.sum(values)


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, width = x.contiguous(), x.shape[-1]
        out = torch.empty_like(x)
        scan_rows[(x.numel() // width,)](x, out, width, BLOCK, num_warps=8)
        return out
