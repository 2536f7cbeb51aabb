"""A ResNet basic block whose shortcut is a 1x1 convolution."""

import torch
from torch import nn

batch_size = 10
in_channels = 3
out_channels = 64
height = 224
width = 224
stride = 1


class Model(nn.Module):
    def __init__(self, in_channels: int = 3, out_channels: int = 64, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.bn1(self.conv1(x)).relu_()
        out = self.bn2(self.conv2(hidden))
        out += self.downsample(x)
        return out.relu_()


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(batch_size, in_channels, height, width)]


def get_init_inputs() -> list[int]:
    return [in_channels, out_channels, stride]
