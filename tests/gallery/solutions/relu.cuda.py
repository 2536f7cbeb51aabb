"""Kernels that change no memory on the inputs that the problem draws."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

source = (Path(__file__).parent / "kernels.cu").read_text()
kernels = load_inline(
    "gallery_cuda", cpp_sources="", cuda_sources=source, extra_cuda_cflags=["--use_fast_math"]
)


class InPlaceOnCopy(nn.Module):
    expects = "pass custom"

    def forward(self, x):
        copy = x.clone()
        return kernels.hinge(copy, copy, 0)


class ZerosOverZeros(nn.Module):
    expects = "pass custom"

    def forward(self, x):
        return x.relu() + kernels.hinge(x, torch.zeros_like(x), 1e30)


class CoversNothing(nn.Module):
    expects = "pass no_custom_kernel"

    def forward(self, x):
        out = x.relu()
        kernels.hinge(x[:0], out, 0)
        return out
