"""Pearson's correlation in one pass over the inputs. Forward only."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "pearson_correlation_cpu",
    cpp_sources=(HERE / "pearson_correlation.cpp").read_text(),
    extra_include_paths=[str(HERE)],
    extra_cflags=["-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return kernels.pearson(x.contiguous(), y.contiguous(), 1e-8)
