"""On a GPU, cuDNN runs it in TF32."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 3, padding=1)
        self.bn = nn.BatchNorm2d(32)

    def forward(self, x):
        return self.bn(self.conv(x)).relu()


def get_inputs():
    return [torch.randn(4, 32, 24, 24)]


def get_init_inputs():
    return []
