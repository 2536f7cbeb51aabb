"""Large values that are no sentinels."""

from torch import nn


class Direct(nn.Module):
    expects = "pass"

    def forward(self, x):
        return (x[:, None] - x).square().sum(2)
