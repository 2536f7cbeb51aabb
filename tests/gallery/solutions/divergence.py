"""Structure that a solution may rely on."""

import torch
from torch import nn


class UsesTheSums(nn.Module):
    expects = "pass"

    def forward(self, p, q):
        return (q * (q / p).log() - q).sum(1, dtype=torch.float64).add(1).float()
