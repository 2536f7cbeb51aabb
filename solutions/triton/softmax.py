"""A softmax with one program for each row, which holds it whole. Forward only."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax_rows(x, out, width, block: tl.constexpr):
    start, columns = tl.program_id(0).to(tl.int64) * width, tl.arange(0, block)
    values = tl.load(x + start + columns, columns < width, -float("inf"))
    weights = tl.exp(values - tl.max(values))
    tl.store(out + start + columns, weights * (1 / tl.sum(weights)), columns < width)


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, width = x.contiguous(), x.shape[-1]
        out, block = torch.empty_like(x), triton.next_power_of_2(width)
        softmax_rows[(x.numel() // width,)](x, out, width, block, num_warps=min(32, max(1, block // 1024)))
        return out
