"""Decode attention that reads the cache once, for heads of 64 or 128. Forward only."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "decode_attention",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return kernels.attend(q.contiguous(), k.contiguous(), v.contiguous())
