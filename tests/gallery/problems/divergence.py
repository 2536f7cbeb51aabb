"""Probabilities, whose logarithms are taken."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, p, q):
        return (q * (q.log() - p.log())).sum(1)


def get_inputs():
    return [torch.rand(32, 128).softmax(1), (3 * torch.rand(32, 128)).softmax(1)]


def get_init_inputs():
    return []
