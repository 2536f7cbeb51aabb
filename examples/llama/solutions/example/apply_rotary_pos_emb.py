import torch
from _kernels import kernels


class ModelNew(torch.nn.Module):
    def forward(
        self, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        # Attention hands its heads over as transposed views.
        return tuple(kernels.rotate(each.transpose(1, 2), cos, sin).transpose(1, 2) for each in (q, k))
