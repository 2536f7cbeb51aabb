"""Passes over a matrix, as many and as large as `--set` says."""

import torch

rows = 256
passes = 1
spin_us = 0


class Model(torch.nn.Module):
    def __init__(self, spin_us: int) -> None:
        super().__init__()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(passes):
            x = x.sin()
        return x


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(rows, 4096)]


def get_init_inputs() -> list[int]:
    return [spin_us]
