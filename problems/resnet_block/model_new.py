"""Convolutions in channels-last order, with the norms, the sum and the ReLUs fused. Forward only."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "resnet_block",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


def as_rows(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1]).contiguous()


def as_images(rows: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    batch, channels, height, width = like.shape
    return rows.view(batch, height, width, channels).permute(0, 3, 1, 2)


def with_coefficients(x: torch.Tensor, bn: nn.BatchNorm2d) -> tuple[torch.Tensor, torch.Tensor]:
    rows, state = as_rows(x), (bn.running_mean, bn.running_var, bn.num_batches_tracked)
    return rows, kernels.coefficients(
        rows, None, bn.weight, bn.bias, *state, bn.training, bn.momentum, bn.eps
    )


class ModelNew(nn.Module):
    def __init__(self, in_channels: int = 3, out_channels: int = 64, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        first = self.conv1(x)
        hidden = as_images(kernels.norm_relu(*with_coefficients(first, self.bn1)), first)
        main = with_coefficients(self.conv2(hidden), self.bn2)
        shortcut = with_coefficients(self.downsample[0](x), self.downsample[1])
        return as_images(kernels.norm_add_relu(*main, *shortcut), first)
