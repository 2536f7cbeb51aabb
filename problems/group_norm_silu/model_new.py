"""A group norm and a SiLU that read each group once. Forward only."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "group_norm_silu",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, groups: int, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        norm = self.norm
        return kernels.group_norm_silu(x.contiguous(), norm.weight, norm.bias, norm.num_groups, norm.eps)
