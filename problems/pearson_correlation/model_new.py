"""Pearson's correlation in one pass over the inputs. Forward only."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "pearson_correlation",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return kernels.pearson(x, y, 1e-8)
