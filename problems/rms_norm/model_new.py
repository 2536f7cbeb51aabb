"""The sum and its norm in one pass, and their gradients."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "rms_norm",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


class AddAndNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        normed, hidden = kernels.forward(x, residual, weight, eps)
        context.save_for_backward(hidden, weight)
        context.eps = eps
        return normed, hidden

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        context: Any, of_normed: torch.Tensor, of_hidden: torch.Tensor
    ) -> tuple[torch.Tensor | None, ...]:
        upstream = of_normed.contiguous(), of_hidden.contiguous()
        of_sum, weight_parts = kernels.backward(*context.saved_tensors, *upstream, context.eps)
        return of_sum, of_sum, weight_parts.sum(0).bfloat16(), None


class ModelNew(nn.Module):
    def __init__(self, hidden_size: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden_size, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x: torch.Tensor, residual: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        add_and_norm = AddAndNorm.apply if torch.is_grad_enabled() else kernels.forward
        return add_and_norm(x.contiguous(), residual.contiguous(), self.weight, self.eps)
