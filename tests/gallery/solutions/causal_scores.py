"""Errors beside huge values."""

import torch
from torch import nn


class ScalesFirst(nn.Module):
    expects = "pass"

    def forward(self, q, k):
        scores = (q * 0.1) @ (k * 2.5).T
        return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, torch.finfo(scores.dtype).min)


class Unscaled(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, q, k):
        scores = q @ k.T
        return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, torch.finfo(scores.dtype).min)


class OtherMask(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, q, k):
        scores = q @ k.T / 4
        return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -1e30)
