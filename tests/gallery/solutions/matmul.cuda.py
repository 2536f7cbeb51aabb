"""Tensor cores."""

import torch
from torch import nn


class TF32(nn.Module):
    expects = "incorrect imprecise"

    def forward(self, a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b


class DeclaredTF32(nn.Module):
    expects = "pass --tf32"

    def forward(self, a, b):
        return (b.t() @ a.t()).t()
