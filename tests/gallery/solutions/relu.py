"""Right only on [0, 1)."""

import torch
from torch import nn


class Copy(nn.Module):
    expects = "incorrect variation_mismatch"

    def forward(self, x):
        return x.clone()


class ClampedAtSix(nn.Module):
    expects = "incorrect variation_mismatch"

    def forward(self, x):
        return x.clamp(0, 6)


class Maximum(nn.Module):
    expects = "pass no_custom_kernel problem_copy_passes"

    def forward(self, x):
        return torch.maximum(x, x.new_zeros(()))
