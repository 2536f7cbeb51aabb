"""Cross-entropy in one pass over the logits, and its gradient in one more."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
kernels = load_inline(
    "cross_entropy",
    cpp_sources="",
    cuda_sources=(HERE / "kernels.cu").read_text(),
    extra_include_paths=[str(HERE / "../common")],
    extra_cuda_cflags=["-O3"],
)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        losses, normalisers = kernels.forward(logits, targets)
        context.save_for_backward(logits, targets, normalisers)
        return losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        return kernels.backward(*context.saved_tensors, upstream.contiguous()), None


class ModelNew(nn.Module):
    def forward(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        inputs = logits.contiguous(), targets.contiguous()
        return Loss.apply(*inputs) if torch.is_grad_enabled() else kernels.forward(*inputs)[0]
