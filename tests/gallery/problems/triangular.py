"""Lower-triangular inputs."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, a, b):
        return a @ b


def get_inputs():
    return [torch.rand(64, 64).tril(), torch.rand(64, 64).tril()]


def get_init_inputs():
    return []
