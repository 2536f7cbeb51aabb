"""Outputs that aren't tensors."""

from torch import nn


class Flips(nn.Module):
    expects = "pass"

    def forward(self, x):
        return x.cumsum(0).flip(0).cpu().numpy(), complex(x[0], x[1])


class Unflipped(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        return x.cumsum(0).cpu().numpy(), complex(x[0], x[1])


class Conjugate(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        return x.cumsum(0).flip(0).cpu().numpy(), complex(x[0], -x[1])
