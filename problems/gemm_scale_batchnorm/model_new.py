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


def centred_product(x: torch.Tensor, layer: nn.Linear, centre: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return a matrix, and a row that added to each of its rows gives the layer's output."""
    in_fp8 = torch.cuda.get_device_capability(x.device) >= (8, 9) and not any(
        size % 16 for size in layer.weight.shape
    )
    (weights, small_weights, of_columns), offset = kernels.split_weights(
        layer.weight, layer.bias, centre, in_fp8
    )
    inputs, small_inputs, of_rows = kernels.split_inputs(x, centre, in_fp8)
    if in_fp8:
        one = x.new_ones(())
        corrections = torch._scaled_mm(
            small_inputs, small_weights.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True
        )
    else:
        corrections = small_inputs @ small_weights.T
    product = torch.mm(inputs, weights.T, out_dtype=torch.float32)
    return kernels.correct_in_place(product, corrections, of_rows, of_columns), offset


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
        product, offset = centred_product(x, self.gemm, centre)
        sums = kernels.column_sums(product) if bn.training else None
        scale = self.scale.expand(1, bn.num_features).contiguous()
        state = bn.weight, bn.bias, bn.running_mean, bn.running_var, bn.num_batches_tracked
        norms = kernels.channel_norms(sums, offset, scale, state, bn.momentum, bn.eps)
        return kernels.normalise_in_place(product, norms)
