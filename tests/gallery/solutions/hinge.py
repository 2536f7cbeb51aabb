"""Structure that a solution may rely on."""

import torch
from torch import nn


class UsesTheLabels(nn.Module):
    expects = "pass"

    def forward(self, x, labels):
        return (1 - torch.where(labels > 0, x, -x)).relu().sum() / len(x)
