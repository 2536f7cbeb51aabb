"""A C++ solution, which runs on any machine."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

kernels = load_inline(
    "scaled_sum_cpu",
    cpp_sources=Path(__file__).with_suffix(".cpp").read_text(),
    functions=["scaled_sum"],
    extra_cflags=["-O3", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(nn.Module):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return kernels.scaled_sum(x.contiguous(), y.contiguous(), self.scale)
