"""A GAN generator's loss: binary cross-entropy with logits."""

import torch
from torch import nn
from torch.nn import functional

batch_size = 32
channels = 1
height = 64
width = 64
reduction = "mean"


class Model(nn.Module):
    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        """`beta` is accepted and has no effect."""
        super().__init__()
        self.reduction = reduction

    def forward(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction=self.reduction)


def get_inputs() -> list[torch.Tensor]:
    shape = (batch_size, channels, height, width)
    return [torch.randn(shape), torch.rand(shape)]


def get_init_inputs() -> list[object]:
    return [reduction, 1.0]
