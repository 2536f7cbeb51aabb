"""A CUDA solution."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

kernels = load_inline(
    "scaled_sum_cuda",
    cpp_sources="torch::Tensor scaled_sum(torch::Tensor x, torch::Tensor y, double scale);",
    cuda_sources=(Path(__file__).parent / "kernels.cu").read_text(),
    functions=["scaled_sum"],
)


class ModelNew(nn.Module):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return kernels.scaled_sum(x.contiguous(), y.contiguous(), self.scale)
