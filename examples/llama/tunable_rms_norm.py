"""The norm in Triton, with constants for `--tune` to choose."""

import torch
import triton
import triton.language as tl
from transformers.models.llama.modeling_llama import LlamaRMSNorm

BLOCK = 1024
WARPS = 4
STAGES = 1


@triton.jit
def normalise_rows(x, weight, out, width, epsilon, block: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * width
    squares = tl.zeros([block], tl.float32)
    for start in range(0, width, block):
        columns = start + tl.arange(0, block)
        values = tl.load(x + row + columns, columns < width, 0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / width + epsilon)
    for start in range(0, width, block):
        columns = start + tl.arange(0, block)
        values = tl.load(x + row + columns, columns < width).to(tl.float32)
        normalised = (values * scale).to(out.dtype.element_ty)
        tl.store(
            out + row + columns, normalised * tl.load(weight + columns, columns < width), columns < width
        )


class ModelNew(LlamaRMSNorm):
    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        x, width = hidden_states.contiguous(), hidden_states.shape[-1]
        out = torch.empty_like(x)
        normalise_rows[(x.numel() // width,)](
            x, self.weight, out, width, self.variance_epsilon, BLOCK, num_warps=WARPS, num_stages=STAGES
        )
        return out
