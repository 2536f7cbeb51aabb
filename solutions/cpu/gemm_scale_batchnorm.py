"""The library's matrix product, with the scale folded into a fused batch norm. Forward only."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "gemm_scale_batchnorm_cpu",
    cpp_sources=(HERE / "gemm_scale_batchnorm.cpp").read_text(),
    extra_include_paths=[str(HERE)],
    extra_cflags=["-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(nn.Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        scale_shape: tuple[int, ...],
        eps: float = 1e-5,
        momentum: float = 0.1,
    ) -> None:
        super().__init__()
        self.gemm = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.randn(scale_shape))
        self.bn = nn.BatchNorm1d(out_features, eps, momentum)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        product, bn = self.gemm(x), self.bn
        scale = self.scale.expand(1, bn.num_features).contiguous()
        state = bn.running_mean, bn.running_var, bn.num_batches_tracked
        coefficients = kernels.coefficients(
            product, scale, bn.weight, bn.bias, *state, bn.training, bn.momentum, bn.eps
        )
        return kernels.norm(product, coefficients)
