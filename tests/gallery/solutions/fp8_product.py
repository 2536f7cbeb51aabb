"""The floor where operands are fp8."""

import torch
from torch import nn


class RoundsToHalf(nn.Module):
    expects = "pass"

    def forward(self, a, b):
        product = (a.float() @ b.float() / 16).half().float()
        return product, product.to(torch.float8_e4m3fn)


class SkipsFirstTerm(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, a, b):
        product = a.float()[:, 1:] @ b.float()[1:] / 16
        return product, product.to(torch.float8_e4m3fn)


class SkipsItInFp8(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, a, b):
        short = a.float()[:, 1:] @ b.float()[1:] / 16
        return a.float() @ b.float() / 16, short.to(torch.float8_e4m3fn)
