"""Outputs under a fixed tolerance."""

import torch
from torch import nn


class Zeros(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        return torch.zeros_like(x)


class Uniform(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        return torch.full_like(x, 1 / x.shape[1])


class Unshifted(nn.Module):
    expects = "pass unstable"

    def forward(self, x):
        return x.exp() / x.exp().sum(1, keepdim=True)
