"""Integer outputs."""

import torch
from torch import nn


class RoundsDown(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        return x.floor().to(torch.int8)


class SkipsTail(nn.Module):
    expects = "incorrect unwritten_output"

    def forward(self, x):
        out = torch.empty_like(x, dtype=torch.int8)
        out[:2000] = x[:2000].round()
        return out
