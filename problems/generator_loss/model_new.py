"""Binary cross-entropy with logits, fused with its reduction, and its gradients."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "generator_loss",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, logits: torch.Tensor, targets: torch.Tensor, reduces: bool, divisor: int
    ) -> torch.Tensor:
        context.save_for_backward(logits, targets)
        context.divisor = divisor
        return kernels.forward(logits, targets, reduces, divisor)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *kernels.backward(*context.saved_tensors, upstream.contiguous(), context.divisor), None, None


class ModelNew(nn.Module):
    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__()
        if reduction not in ("none", "mean", "sum"):
            raise ValueError(f"reduction must be none, mean or sum, not {reduction!r}")
        self.reduction = reduction

    def forward(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        # Going through autograd takes longer than the kernels do.
        loss = Loss.apply if torch.is_grad_enabled() else kernels.forward
        divisor = logits.numel() if self.reduction == "mean" else 1
        return loss(logits.contiguous(), targets.contiguous(), self.reduction != "none", divisor)
