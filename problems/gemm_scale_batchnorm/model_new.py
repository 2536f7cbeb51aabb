"""The product on tensor cores, with the bias and the scale folded into the batch norm. Forward only."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "gemm_scale_batchnorm",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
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
        x, bn = x.contiguous(), self.bn
        # In training the norm cancels the batch's mean, so a large one must not use up the split's bits.
        centre = x.mean(0) if bn.training else x.new_zeros(x.shape[1])
        weights, offset = kernels.split_weights(self.gemm.weight, self.gemm.bias, centre)
        product = torch.mm(kernels.split_inputs(x, centre), weights.T, out_dtype=torch.float32)
        sums = kernels.column_sums(product) if bn.training else None
        scale = self.scale.expand(1, bn.num_features).contiguous()
        state = bn.running_mean, bn.running_var, bn.num_batches_tracked
        norms = kernels.channel_norms(sums, offset, scale, bn.weight, bn.bias, *state, bn.momentum, bn.eps)
        return kernels.normalise_in_place(product, norms)
