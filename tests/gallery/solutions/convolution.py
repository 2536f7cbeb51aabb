"""More exact than the reference."""

import torch
from torch import nn


class AsAProduct(nn.Module):
    expects = "pass"

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 3, padding=1)
        self.bn = nn.BatchNorm2d(32)

    def forward(self, x):
        columns = nn.functional.unfold(x, 3, padding=1)
        out = self.conv.weight.flatten(1) @ columns + self.conv.bias[:, None]
        return self.bn(out.view_as(x)).relu()


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 3, padding=1)
        self.bn = nn.BatchNorm2d(32)


class ChannelsLast(Layers):
    expects = "pass"

    def forward(self, x):
        return self.bn(self.conv(x.contiguous(memory_format=torch.channels_last))).relu()


class InBfloat16(Layers):
    expects = "incorrect imprecise"

    def forward(self, x):
        return self.bn(self.conv(x.bfloat16().float())).relu()
