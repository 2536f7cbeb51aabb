"""Picks four experts in no set order, from scores that often tie, and looks up their biases."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, scores, bias):
        weights, experts = scores.topk(4, sorted=False)
        return weights + bias[experts], experts, scores.argmax(1)


def get_inputs():
    return [torch.rand(32, 256).bfloat16(), torch.randn(256).bfloat16()]


def get_init_inputs():
    return []
