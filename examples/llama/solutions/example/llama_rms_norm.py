import torch
from _kernels import kernels
from transformers.models.llama.modeling_llama import LlamaRMSNorm


class ModelNew(LlamaRMSNorm):
    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return kernels.rms_norm(hidden_states, self.weight, self.variance_epsilon)
