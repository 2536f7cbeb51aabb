"""Triton."""

import torch
import triton
from torch import nn
from triton import language


@triton.jit
def silu_kernel(x, out, count, block: language.constexpr):
    offsets = language.program_id(0) * block + language.arange(0, block)
    values = language.load(x + offsets, offsets < count)
    language.store(out + offsets, values * language.sigmoid(values), offsets < count)


class Covering(nn.Module):
    expects = "pass custom"
    missing = 0

    def forward(self, x):
        out = torch.empty_like(x)
        silu_kernel[(triton.cdiv(x.numel(), 1024) - self.missing,)](x, out, x.numel(), 1024)
        return out


class OneBlockShort(Covering):
    expects = "incorrect unwritten_output"
    missing = 1
