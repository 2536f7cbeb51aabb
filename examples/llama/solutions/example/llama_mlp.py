import torch
from _kernels import kernels
from transformers.models.llama.modeling_llama import LlamaMLP


class ModelNew(LlamaMLP):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down_proj(kernels.gate(self.gate_proj(x), self.up_proj(x)))
