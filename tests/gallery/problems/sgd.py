"""An optimiser's step, which changes the weights by less than the floor."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, weights, gradient):
        weights -= 1e-5 * gradient
        return gradient.abs().amax()


def get_inputs():
    return [torch.randn(4096), torch.randn(4096)]


def get_init_inputs():
    return []
