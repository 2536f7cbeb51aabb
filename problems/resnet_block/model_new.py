"""The convolutions are fused with the norms and ReLUs. Forward only.

Where torch allows TF32, one kernel of that precision does both 3x3 convolutions of the usual shape.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "resnet_block",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE), str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


def state_of(bn: nn.BatchNorm2d) -> tuple[torch.Tensor, ...]:
    return bn.weight, bn.bias, bn.running_mean, bn.running_var, bn.num_batches_tracked


def norms_of(bn: nn.BatchNorm2d, take_sums: Callable[..., torch.Tensor], *source: object) -> torch.Tensor:
    sums = take_sums(*source) if bn.training else None
    return kernels.channel_norms(sums, None, None, state_of(bn), bn.momentum, bn.eps)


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
        self.conv2.to(memory_format=torch.channels_last)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv1, bn1, (conv3, bn3) = self.conv1, self.bn1, self.downsample
        x, stride = x.contiguous(), conv1.stride[0]
        first = x, conv1.weight, stride
        is_fused = torch.backends.cudnn.allow_tf32 and kernels.can_fuse(*first)
        products = kernels.patch_products(*first, is_fused) if bn1.training or bn3.training else None
        if is_fused:
            weights, norms = (first[1], self.conv2.weight, conv3.weight), (bn1, self.bn2, bn3)
            settings = zip(*((bn.momentum, bn.eps, bn.training) for bn in norms), strict=True)
            out = kernels.fused_block(x, products, weights, *map(state_of, norms), *settings)
            return out.permute(0, 3, 1, 2)
        hidden = kernels.first_layer(*first, norms_of(bn1, kernels.convolution_sums, *first, products))
        branch = self.conv2(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()
        branch_norms = norms_of(self.bn2, kernels.column_sums, branch)
        shortcut = x, conv3.weight, stride
        norms = norms_of(bn3, kernels.convolution_sums, *shortcut, products)
        return kernels.add_shortcut(*shortcut, norms, branch, branch_norms).permute(0, 3, 1, 2)
