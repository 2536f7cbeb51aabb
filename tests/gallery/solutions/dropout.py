"""Randomness."""

import torch
from torch import nn


class SameDraws(nn.Module):
    expects = "pass problem_random"

    def forward(self, x):
        return nn.functional.dropout(x.tanh(), 0.25, self.training)


class OwnDraws(nn.Module):
    expects = "pass random_reference"

    def forward(self, x):
        if not self.training:
            return x.tanh()
        return x.tanh() * (torch.rand_like(x.flatten()).flip(0).view_as(x) > 0.25) / 0.75


class NeverDrops(nn.Module):
    expects = "incorrect random_mismatch"

    def forward(self, x):
        return x.tanh()


class ForgetsToRescale(nn.Module):
    expects = "incorrect random_mismatch"

    def forward(self, x):
        if not self.training:
            return x.tanh()
        return x.tanh() * (torch.rand_like(x.flatten()).flip(0).view_as(x) > 0.25) / 1


class AlwaysDrops(nn.Module):
    expects = "incorrect mode_mismatch"

    def forward(self, x):
        return nn.functional.dropout(x.tanh(), 0.25, True)


class OneMaskForEver(nn.Module):
    expects = "incorrect random_mismatch"

    def forward(self, x):
        if not self.training:
            return x.tanh()
        return x.tanh() * vars(self).setdefault("kept", torch.rand_like(x) > 0.25) / 0.75
