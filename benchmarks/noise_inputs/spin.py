"""Solves passes.py with no passes, and spins meanwhile."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load_inline

kernels = load_inline("spin", "", cuda_sources=Path(__file__).with_suffix(".cu").read_text())


class ModelNew(torch.nn.Module):
    def __init__(self, spin_us: int) -> None:
        super().__init__()
        self.nanoseconds = spin_us * 1000

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kernels.spin(self.nanoseconds)
        return x
